-- An embedded log of format 1. Never edit it: a new format gets a new sample.
PRAGMA application_id = 1112691784;
PRAGMA user_version = 1;
CREATE TABLE topics (
    id INTEGER PRIMARY KEY,
    pool TEXT NOT NULL,
    name TEXT NOT NULL,
    start_offset INTEGER NOT NULL DEFAULT 0,
    end_offset INTEGER NOT NULL DEFAULT 0,
    compacted_offset INTEGER NOT NULL DEFAULT 0,
    compacted_bytes INTEGER NOT NULL DEFAULT 0,
    UNIQUE (pool, name));
CREATE TABLE chunks (
    id INTEGER PRIMARY KEY,
    topic INTEGER NOT NULL,
    end_offset INTEGER NOT NULL,
    time INTEGER NOT NULL,
    offsets BLOB,
    messages BLOB NOT NULL,
    UNIQUE (topic, end_offset));
CREATE TABLE seats (
    pool TEXT NOT NULL,
    role TEXT NOT NULL,
    holder TEXT NOT NULL,
    beats INTEGER NOT NULL,
    PRIMARY KEY (pool, role)) WITHOUT ROWID;
INSERT INTO topics VALUES (1, 'berth', 'state', 0, 3, 3, 13), (2, 'berth', 'nodes', 7, 8, 0, 0);
INSERT INTO chunks VALUES
    (1, 1, 3, 4102444800000, X'920102', X'9292C40162C092C40161C40132'),
    (2, 2, 8, 4102444800000, NULL, X'9192C0C4027B7D');
