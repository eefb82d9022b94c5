def slack_of_splitting(n, size):
    return 8 * (n + 16) * 2.0**-53 * size


def slack_of_distances(n, size, unit):
    return 8 * (n + 16) * unit * size**2 + 1e-300
