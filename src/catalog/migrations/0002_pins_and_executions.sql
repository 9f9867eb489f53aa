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
    was_public bigint not null,
    pinned_at bigint not null,
    primary key (image, holder, selector)
);

-- Every manifest and blob that a pin keeps.
create table pinned (
    image text not null,
    holder text not null,
    selector text not null,
    digest text not null,
    primary key (image, holder, selector, digest)
);
create index pinned_by_digest on pinned (digest);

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
    record text not null,
    -- The process that runs it, and whether another has asked it to stop.
    runner text not null,
    is_stopping bigint not null
);
create index executions_by_status on executions (status, id);
create index executions_by_policy on executions (policy_id, id);
