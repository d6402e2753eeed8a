from uuid import UUID

from tercet.actors import new_id


def test_ids_are_distinct_version_7_uuids_that_sort_by_time():
    ids = [new_id() for _ in range(2000)]
    assert len({id[13:] for id in ids}) == 2000
    assert {(UUID(id).version, str(UUID(id)) == id) for id in ids} == {(7, True)}
    assert [id[:13] for id in ids] == sorted(id[:13] for id in ids)
