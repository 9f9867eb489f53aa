-- Each transaction first updates 'changes', so that they take turns, and numbers its notices from it.
-- 'definitions' counts their changes, and 'cron:<policy>' is the last time that a policy fired for.
-- In a replica's own file, 'is_copy' says that what must last is in the shared database.
create table counters (
    name text primary key,
    value bigint not null
);
insert into counters (name, value) values ('changes', 0), ('definitions', 0);

create table secrets (
    name text primary key,
    value text not null
);

-- The processes that are running. One whose beat stands still is removed by the others.
create table replicas (
    id text primary key,
    address text not null,
    beat bigint not null
);

-- Who does what only one may do, such as downloading a blob. A lease ends with its replica.
create table leases (
    name text primary key,
    replica text not null,
    token text not null
);

-- What each replica's memory must follow, as JSON.
create table notices (
    id bigint primary key,
    replica text not null,
    body text not null
);

-- What is in the bucket. A path is used once, so deleting an old copy never hits a new one.
create table objects (
    path text primary key,
    digest text not null,
    size bigint not null,
    -- 'uploading', 'stored', 'damaged' or 'deleting'.
    state text not null,
    used_at bigint not null,
    -- While it is uploading: who does that, and the id of the multipart upload.
    replica text not null,
    upload text
);
create unique index stored_objects on objects (digest) where state = 'stored';
create index objects_by_use on objects (state, used_at);

create view kept (digest) as
    select digest from links where repository like '+%'
    union all select digest from manifests where repository like '+%'
    union all select digest from pinned;
