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
