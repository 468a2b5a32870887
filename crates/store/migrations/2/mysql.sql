-- Each document records its format, and a fingerprint of the keys, claims and references that are stored for it.
--
-- A server of schema 1 looks at the schema only when it starts. One that still runs must touch no document, so the
-- JSON moves to another column and `body` keeps a string, which such a server quotes in each of its errors.

SET @alteration = IF(
    EXISTS (SELECT 1 FROM information_schema.columns
        WHERE table_schema = DATABASE() AND table_name = 'isospin_documents' AND column_name = 'json'),
    'DO 0',
    'ALTER TABLE isospin_documents
        CHANGE COLUMN body json LONGBLOB NOT NULL,
        ADD COLUMN format BIGINT NOT NULL DEFAULT 1,
        ADD COLUMN fingerprint BIGINT NOT NULL DEFAULT 0,
        ADD COLUMN turns BIGINT NOT NULL DEFAULT 0,
        ADD COLUMN body VARBINARY(80) NOT NULL
            DEFAULT ''"a newer isospin has upgraded this database; upgrade this server"'''
);
PREPARE alteration FROM @alteration;
EXECUTE alteration;

CREATE TABLE IF NOT EXISTS isospin_formats (
    kind VARBINARY(64) NOT NULL PRIMARY KEY,
    format BIGINT NOT NULL,
    finished BIGINT NOT NULL
) ENGINE = InnoDB;

-- The rest serves Galera, which sees a lock on another node only as a changed row.

SET @alteration = IF(
    EXISTS (SELECT 1 FROM information_schema.columns
        WHERE table_schema = DATABASE() AND table_name = 'isospin_locks' AND column_name = 'turns'),
    'DO 0',
    'ALTER TABLE isospin_locks ADD COLUMN turns BIGINT NOT NULL DEFAULT 0'
);
PREPARE alteration FROM @alteration;
EXECUTE alteration;

CREATE TABLE IF NOT EXISTS isospin_shared_locks (
    kind VARBINARY(64) NOT NULL,
    id VARBINARY(255) NOT NULL,
    node VARBINARY(255) NOT NULL,
    turns BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (kind, id, node)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS isospin_commits (
    id BIGINT NOT NULL PRIMARY KEY,
    number BIGINT NOT NULL,
    made BIGINT NOT NULL
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS isospin_waiters (
    id BIGINT NOT NULL PRIMARY KEY,
    queue VARBINARY(255) NOT NULL,
    node VARBINARY(255) NOT NULL,
    since BIGINT NOT NULL,
    expires BIGINT NOT NULL
) ENGINE = InnoDB;

-- One kind takes Neutron's name. Nothing refers to its documents, and they claim nothing.

INSERT IGNORE INTO isospin_documents (kind, id, version, json)
    SELECT 'dvr_host_binding', id, version, json FROM isospin_documents WHERE kind = 'router_outpost';
UPDATE isospin_keys SET kind = 'dvr_host_binding' WHERE kind = 'router_outpost';
DELETE FROM isospin_documents WHERE kind = 'router_outpost';
