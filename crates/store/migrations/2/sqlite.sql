-- Each document records its format, and a fingerprint of the keys, claims and references that are stored for it.
--
-- A server of schema 1 looks at the schema only when it starts. One that still runs must touch no document, so the
-- JSON moves to another column and `body` keeps a string, which such a server quotes in each of its errors.

ALTER TABLE isospin_documents RENAME COLUMN body TO json;
ALTER TABLE isospin_documents ADD COLUMN format BIGINT NOT NULL DEFAULT 1;
ALTER TABLE isospin_documents ADD COLUMN fingerprint BIGINT NOT NULL DEFAULT 0;
ALTER TABLE isospin_documents ADD COLUMN body TEXT NOT NULL
    DEFAULT '"a newer isospin has upgraded this database; upgrade this server"';

CREATE TABLE isospin_formats (
    kind TEXT NOT NULL PRIMARY KEY,
    format BIGINT NOT NULL,
    finished BIGINT NOT NULL
);

-- One kind takes Neutron's name. Nothing refers to its documents, and they claim nothing.

INSERT INTO isospin_documents (kind, id, version, json)
    SELECT 'dvr_host_binding', id, version, json FROM isospin_documents WHERE kind = 'router_outpost';
UPDATE isospin_keys SET kind = 'dvr_host_binding' WHERE kind = 'router_outpost';
DELETE FROM isospin_documents WHERE kind = 'router_outpost';
