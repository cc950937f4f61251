"""Targets, and whether they were met."""


def target(name, value, *, least=None, most=None):
    met = value >= least if most is None else value <= most
    return name, value, f"at least {least}" if most is None else f"at most {most}", met


def show(targets):
    """Returns the exit status: 1 if any was missed."""
    print("\n| Measure | Result | Target | |\n|---|---|---|---|")
    for name, value, wanted, met in targets:
        print(f"| {name} | {value:.3g} | {wanted} | {'met' if met else 'MISSED'} |")
    return int(not all(met for *_, met in targets))
