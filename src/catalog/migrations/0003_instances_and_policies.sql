create table definitions (
    -- 'instance' or 'policy'.
    kind text not null,
    id bigint not null,
    -- JSON, or '' once it is deleted.
    record text not null,
    primary key (kind, id)
);
