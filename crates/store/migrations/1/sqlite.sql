CREATE TABLE IF NOT EXISTS isospin_documents (
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    version BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, id)
);

CREATE TABLE IF NOT EXISTS isospin_keys (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    id TEXT NOT NULL,
    PRIMARY KEY (kind, name, value, id),
    FOREIGN KEY (kind, id) REFERENCES isospin_documents (kind, id) ON DELETE CASCADE
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS isospin_claims (
    space TEXT NOT NULL,
    value TEXT NOT NULL,
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    PRIMARY KEY (space, value),
    FOREIGN KEY (kind, id) REFERENCES isospin_documents (kind, id) ON DELETE CASCADE
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS isospin_links (
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    target_kind TEXT NOT NULL,
    target_id TEXT NOT NULL,
    PRIMARY KEY (kind, id, target_kind, target_id),
    FOREIGN KEY (kind, id) REFERENCES isospin_documents (kind, id) ON DELETE CASCADE,
    FOREIGN KEY (target_kind, target_id) REFERENCES isospin_documents (kind, id)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS isospin_locks (
    name TEXT NOT NULL PRIMARY KEY
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS isospin_outbox (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    queue TEXT NOT NULL,
    payload TEXT NOT NULL
);

CREATE INDEX IF NOT EXISTS isospin_outbox_by_queue ON isospin_outbox (queue, seq);
CREATE INDEX IF NOT EXISTS isospin_keys_by_owner ON isospin_keys (kind, id);
CREATE INDEX IF NOT EXISTS isospin_claims_by_owner ON isospin_claims (kind, id);
CREATE INDEX IF NOT EXISTS isospin_links_by_target ON isospin_links (target_kind, target_id);
