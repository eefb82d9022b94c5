"""A claim with its proof, ready to be saved."""

from dataclasses import dataclass

from formalxai.core.files import PathLike, replacing


@dataclass(frozen=True, repr=False)
class Certificate:
    """A proof that has passed the checker. `fx.certify` makes them, and one prints as its verdict.

    Attributes
    ----------
    content : bytes
        The file, in JSON.
    verdict : str
        What the checker says has been proven, and over which space.
    needs_model : bool
        Whether the checker must be given the model's own file, from XGBoost's or LightGBM's `save_model`. If not, the
        certificate holds a translation of the model.
    """

    content: bytes
    verdict: str
    needs_model: bool

    def save(self, path: PathLike) -> None:
        """Write the certificate, for `formalxai check`.

        Parameters
        ----------
        path : str or path
            A file that is there is replaced, once the new one is complete.
        """
        with replacing(path) as scratch:
            scratch.write_bytes(self.content)

    def __repr__(self) -> str:
        return self.verdict
