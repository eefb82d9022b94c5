"""Named tuples of arrays that kernels take by reference.

numba passes a tuple as all its scalars, seven or more for each array. A search has forty arrays, so each call between
its kernels would copy hundreds of numbers, and the code for that would take most of the time to compile.
"""

import zlib
from collections.abc import Sequence
from functools import reduce
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)

R = TypeVar("R", bound=type)
RECORDS: set[type] = set()


def record(named_tuple: R) -> R:
    """A kernel can read its fields, and write into its arrays. It cannot unpack one, make one or return one."""
    typeof_impl.register(named_tuple)(lambda value, c: Reference(named_tuple, [typeof_impl(v, c) for v in value]))
    RECORDS.add(named_tuple)
    return named_tuple


class Reference(types.Type):  # type: ignore[misc]
    """numba's type for the address of a record's fields."""

    def __init__(self, named_tuple: Any, kinds: Sequence[Any]) -> None:
        self.fields = dict(zip(named_tuple._fields, kinds, strict=True))
        super().__init__(f"{named_tuple.__name__}({', '.join(f'{k}: {v}' for k, v in self.fields.items())})")

    @property
    def mangling_args(self) -> tuple[str, list[int]]:
        """Its part in the name of a compiled function, which would otherwise run to thousands of letters."""
        return self.name.partition("(")[0], [zlib.crc32(self.name.encode())]

    def field(self, context: Any, builder: Any, address: Any, name: str) -> Any:
        """The address of one field."""
        fields = builder.bitcast(address, self.layout(context).as_pointer())
        return cgutils.gep_inbounds(builder, fields, 0, list(self.fields).index(name))

    def layout(self, context: Any) -> Any:
        """A record that is a field lies inside the one that has it."""
        kinds = self.fields.values()
        return ir.LiteralStructType(
            [kind.layout(context) if isinstance(kind, Reference) else context.get_value_type(kind) for kind in kinds]
        )


@register_model(Reference)
class _Address(models.OpaqueModel):  # type: ignore[misc]
    def from_argument(self, _builder: Any, argument: Any) -> Any:
        """Nothing writes to a record's fields. Told so, LLVM reads them before a loop, and not after every store."""
        context = cpu_target.target_context
        argument.attributes.dereferenceable = context.get_abi_sizeof(self.fe_type.layout(context))
        argument.add_attribute("noalias")
        argument.add_attribute("captures(none)" if "captures(none)" in argument.attributes._known else "nocapture")
        return argument


@unbox(Reference)  # type: ignore[untyped-decorator]
def _from_python(kind: Reference, python_tuple: Any, c: Any) -> Any:
    """Lay the fields out on the stack. The tuple keeps its arrays alive during the call, so none is counted."""
    address = c.builder.bitcast(cgutils.alloca_once(c.builder, kind.layout(c.context)), cgutils.voidptr_t)
    return NativeValue(address, is_error=_lay_out(kind, python_tuple, address, c))


def _lay_out(kind: Any, item: Any, address: Any, c: Any) -> Any:
    """Write a Python object to an address, and give the flag that says whether that has failed."""
    if isinstance(kind, Reference):
        failures = [
            _lay_out(own, c.pyapi.tuple_getitem(item, k), kind.field(c.context, c.builder, address, name), c)
            for k, (name, own) in enumerate(kind.fields.items())
        ]
        return reduce(c.builder.or_, failures)
    if isinstance(kind, types.Array):
        error = c.pyapi.numba_array_adaptor(item, c.builder.bitcast(address, cgutils.voidptr_t))
        return cgutils.is_not_null(c.builder, error)
    native = c.unbox(kind, item)
    c.builder.store(native.value, address)
    return native.is_error


@infer_getattr
class _FieldTypes(AttributeTemplate):  # type: ignore[misc]
    key = Reference

    def generic_resolve(self, kind: Reference, name: str) -> Any:
        return kind.fields.get(name)


@lower_getattr_generic(Reference)  # type: ignore[untyped-decorator]
def _read_field(context: Any, builder: Any, kind: Reference, address: Any, name: str) -> Any:
    field = kind.field(context, builder, address, name)
    return builder.bitcast(field, address.type) if isinstance(kind.fields[name], Reference) else builder.load(field)
