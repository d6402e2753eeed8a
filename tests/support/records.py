from tercet.actors.storage.records import Write


def task_write(epoch, record, journal=(), **fields):
    return Write(epoch, record.session, record.status.at, record, journal, **fields)
