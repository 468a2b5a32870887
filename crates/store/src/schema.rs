//! The tables, as the migrations leave them.

diesel::table! {
    #[sql_name = "isospin_documents"]
    documents (kind, id) {
        kind -> Text, id -> Text, version -> BigInt, format -> BigInt, fingerprint -> BigInt, json -> Text,
    }
}

diesel::table! {
    #[sql_name = "isospin_formats"]
    formats (kind) { kind -> Text, format -> BigInt, finished -> BigInt, }
}

diesel::table! {
    #[sql_name = "isospin_keys"]
    keys (kind, name, value, id) { kind -> Text, name -> Text, value -> Text, id -> Text, }
}

diesel::table! {
    #[sql_name = "isospin_claims"]
    claims (space, value) { space -> Text, value -> Text, kind -> Text, id -> Text, }
}

diesel::table! {
    #[sql_name = "isospin_links"]
    links (kind, id, target_kind, target_id) { kind -> Text, id -> Text, target_kind -> Text, target_id -> Text, }
}

diesel::table! {
    #[sql_name = "isospin_outbox"]
    outbox (seq) { seq -> BigInt, queue -> Text, payload -> Text, }
}

diesel::table! {
    #[sql_name = "isospin_migrations"]
    migrations (version) { version -> BigInt, }
}

// Only in MariaDB, for Galera.

diesel::table! {
    #[sql_name = "isospin_commits"]
    commits (id) { id -> BigInt, number -> BigInt, made -> BigInt, }
}

diesel::table! {
    #[sql_name = "isospin_waiters"]
    waiters (id) { id -> BigInt, queue -> Text, node -> Text, since -> BigInt, expires -> BigInt, }
}

diesel::allow_tables_to_appear_in_same_query!(documents, keys);
