"""Access lists, which open a project or the whole cluster to some users."""

from collections.abc import Collection, Iterable, Mapping

from adapters.schedulers.gridengine.inventory import Settings, names_in


def lists_named_by(projects: Iterable[Settings]) -> set[str]:
    return {name for each in projects for key in ("acl", "xacl") for name in names_in(each.get(key))}


def lists_with(who: Collection[str], lists: Mapping[str, Settings]) -> set[str]:
    """`who` is the user and their `@groups`, as access lists write them."""
    return {name for name, each in lists.items() if any(entry in who for entry in names_in(each.get("entries")))}


def admits(project: Settings, member_of: set[str]) -> bool:
    """A project with no `acl` is open to all who are not in its `xacl`."""
    allowed, barred = names_in(project.get("acl")), names_in(project.get("xacl"))
    return (not allowed or not member_of.isdisjoint(allowed)) and member_of.isdisjoint(barred)
