-- Binary types compare exactly, whatever the database's collation. InnoDB indexes foreign keys by itself.

CREATE TABLE IF NOT EXISTS isospin_documents (
    kind VARBINARY(64) NOT NULL,
    id VARBINARY(255) NOT NULL,
    version BIGINT NOT NULL,
    body LONGBLOB NOT NULL,
    PRIMARY KEY (kind, id)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS isospin_keys (
    kind VARBINARY(64) NOT NULL,
    name VARBINARY(64) NOT NULL,
    value VARBINARY(255) NOT NULL,
    id VARBINARY(255) NOT NULL,
    PRIMARY KEY (kind, name, value, id),
    FOREIGN KEY (kind, id) REFERENCES isospin_documents (kind, id) ON DELETE CASCADE
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS isospin_claims (
    space VARBINARY(255) NOT NULL,
    value VARBINARY(255) NOT NULL,
    kind VARBINARY(64) NOT NULL,
    id VARBINARY(255) NOT NULL,
    PRIMARY KEY (space, value),
    FOREIGN KEY (kind, id) REFERENCES isospin_documents (kind, id) ON DELETE CASCADE
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS isospin_links (
    kind VARBINARY(64) NOT NULL,
    id VARBINARY(255) NOT NULL,
    target_kind VARBINARY(64) NOT NULL,
    target_id VARBINARY(255) NOT NULL,
    PRIMARY KEY (kind, id, target_kind, target_id),
    FOREIGN KEY (kind, id) REFERENCES isospin_documents (kind, id) ON DELETE CASCADE,
    FOREIGN KEY (target_kind, target_id) REFERENCES isospin_documents (kind, id)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS isospin_locks (
    name VARBINARY(255) NOT NULL PRIMARY KEY
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS isospin_outbox (
    seq BIGINT AUTO_INCREMENT PRIMARY KEY,
    queue VARBINARY(64) NOT NULL,
    payload LONGBLOB NOT NULL,
    INDEX (queue, seq)
) ENGINE = InnoDB;
