CREATE TABLE IF NOT EXISTS isospin_documents (
    kind TEXT COLLATE "C" NOT NULL,
    id TEXT COLLATE "C" NOT NULL,
    version BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, id)
);

CREATE TABLE IF NOT EXISTS isospin_keys (
    kind TEXT COLLATE "C" NOT NULL,
    name TEXT COLLATE "C" NOT NULL,
    value TEXT COLLATE "C" NOT NULL,
    id TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (kind, name, value, id),
    FOREIGN KEY (kind, id) REFERENCES isospin_documents (kind, id) ON DELETE CASCADE
);

CREATE TABLE IF NOT EXISTS isospin_claims (
    space TEXT COLLATE "C" NOT NULL,
    value TEXT COLLATE "C" NOT NULL,
    kind TEXT COLLATE "C" NOT NULL,
    id TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (space, value),
    FOREIGN KEY (kind, id) REFERENCES isospin_documents (kind, id) ON DELETE CASCADE
);

CREATE TABLE IF NOT EXISTS isospin_links (
    kind TEXT COLLATE "C" NOT NULL,
    id TEXT COLLATE "C" NOT NULL,
    target_kind TEXT COLLATE "C" NOT NULL,
    target_id TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (kind, id, target_kind, target_id),
    FOREIGN KEY (kind, id) REFERENCES isospin_documents (kind, id) ON DELETE CASCADE,
    FOREIGN KEY (target_kind, target_id) REFERENCES isospin_documents (kind, id)
);

CREATE TABLE IF NOT EXISTS isospin_locks (
    name TEXT COLLATE "C" NOT NULL PRIMARY KEY
);

CREATE TABLE IF NOT EXISTS isospin_outbox (
    seq BIGSERIAL PRIMARY KEY,
    queue TEXT COLLATE "C" NOT NULL,
    payload TEXT NOT NULL
);

CREATE INDEX IF NOT EXISTS isospin_outbox_by_queue ON isospin_outbox (queue, seq);
CREATE INDEX IF NOT EXISTS isospin_keys_by_owner ON isospin_keys (kind, id);
CREATE INDEX IF NOT EXISTS isospin_claims_by_owner ON isospin_claims (kind, id);
CREATE INDEX IF NOT EXISTS isospin_links_by_target ON isospin_links (target_kind, target_id);
