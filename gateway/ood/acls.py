"""Turns Open OnDemand's access lists into `[clusters.NAME.access]`, going by ood_core 0.31.

There, `acls` and `job.acls` hold lists of Unix groups, and a user must pass every list. What cannot be said exactly
here admits fewer users, never more.
"""

from typing import Any

from gateway.ood.document import FALSE_WORDS, Document, UnreadableError

_ALLOWS = {"allowlist": True, "whitelist": True, "blocklist": False, "blacklist": False}


def access_table(file: Document) -> tuple[dict[str, list[str]], list[str]]:
    """The table, which is empty if there is no list, and the notes on it."""
    if file.is_v1:
        lists = [_v1_list(each) for each in file.mappings("validators.cluster")]
    else:
        lists = [_list(key, each) for key in ("acls", "job.acls") for each in file.mappings(key)]
    allowed = [groups for allows, groups in lists if allows]
    table, notes = {}, []
    if allowed:
        table["groups"] = [group for group in allowed[0] if all(group in each for each in allowed)]
        if not any(set(each) == set(table["groups"]) for each in allowed):
            each_list = " and ".join(f"one of [{', '.join(each)}]" for each in allowed)
            notes.append(
                f"acls is carried over in part: Open OnDemand admits whoever is in {each_list}, but hpcql has one "
                "list, so access.groups has only the groups that are in all of them. Add whoever is missing to "
                "access.users"
            )
    if blocked := [group for allows, groups in lists if not allows for group in groups]:
        table["blocked_groups"] = list(dict.fromkeys(blocked))
    if table:
        notes.append(
            "access is judged by a user's groups on the cluster, while Open OnDemand went by those on its own machine: "
            "check that they are the same"
        )
    return table, notes


def _list(key: str, entry: dict[Any, Any]) -> tuple[bool, list[str]]:
    """A list that is not understood fails the whole file, since leaving it out would open the cluster to all."""
    if entry.get("adapter") != "group":
        raise UnreadableError(
            f'{key} has an adapter other than "group", which hpcql cannot judge. Write its table by hand'
        )
    if not isinstance(kind := entry.get("type", "allowlist"), str) or kind not in _ALLOWS:
        raise UnreadableError(f'{key} has a type other than "allowlist" and "blocklist"')
    return _ALLOWS[kind], _groups(key, entry)


def _v1_list(entry: dict[Any, Any]) -> tuple[bool, list[str]]:
    if not isinstance(data := entry.get("data"), dict):
        raise UnreadableError('each of validators.cluster must have "data:", with its groups')
    allows = data.get("allow")
    return allows is not None and str(allows).lower() not in FALSE_WORDS, _groups("validators.cluster", data)


def _groups(key: str, entry: dict[Any, Any]) -> list[str]:
    groups = entry.get("groups")
    if not isinstance(groups, list) or not all(isinstance(each, str) for each in groups):
        raise UnreadableError(f'each of {key} must have a list of groups, such as "groups: [staff]"')
    return list(dict.fromkeys(groups))
