create table pins (
    -- As it was asked for: the source name, with a tag, a digest or both.
    image text not null,
    -- 'operator', 'class:<name>' or 'policy:<id>'.
    holder text not null,
    -- A platform, or 'all'.
    selector text not null,
    -- The name after mapping, under which the content is linked.
    repository text not null,
    digest text not null,
    -- The digest of every manifest and blob that is kept, with spaces between.
    content text not null,
    was_public bigint not null,
    pinned_at bigint not null,
    primary key (image, holder, selector)
);

create table executions (
    id bigint primary key,
    status text not null,
    trigger_type text not null,
    policy_id bigint,
    -- Who asked: a user's name, '' for an anonymous client, or ':admin'.
    owner text not null,
    -- One more than the number of its artifacts, which bounds the history.
    weight bigint not null,
    -- JSON: what was asked for, without credentials; and the record as the API gives it, but for its id.
    request text not null,
    record text not null
);
create index executions_by_status on executions (status, id);
create index executions_by_policy on executions (policy_id, id);
