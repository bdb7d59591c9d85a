"""Picks cases by id and by tag."""

from collections.abc import Collection, Iterable

from nd4py.suites.model.case import Case


def select(
    cases: Iterable[Case],
    *,
    keyword: str | Collection[str] | None = None,
    ids: Collection[str] = (),
    tags: Collection[str] = (),
    exclude_tags: Collection[str] = (),
) -> list[Case]:
    """The cases that pass every filter given. A filter's values are alternatives.

    A keyword is part of an id, in any letter case.
    """
    parts = [part.casefold() for part in ([keyword] if isinstance(keyword, str) else keyword or ())]
    wanted_ids, wanted, unwanted = set(ids), set(tags), set(exclude_tags)
    return [
        case
        for case in cases
        if unwanted.isdisjoint(case.tags)
        and not (wanted and wanted.isdisjoint(case.tags))
        and not (wanted_ids and case.id not in wanted_ids)
        and (not parts or any(part in case.id.casefold() for part in parts))
    ]
