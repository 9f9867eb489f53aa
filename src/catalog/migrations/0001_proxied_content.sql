-- Only text and bigint columns, so that the same statements run on other databases.
-- A repository is its full name after mapping. Times are microseconds since the Unix epoch.

create table repositories (
    name text primary key,
    -- What the upstream last let an anonymous client read: 'public', 'blobs', 'private' or 'unknown';
    -- 'doubtful' is unknown, with something fetched by a secret.
    visibility text not null,
    -- The date of that word.
    as_of bigint not null,
    -- The digest of a manifest with which to ask again.
    witness text
);

create table manifests (
    repository text not null,
    digest text not null,
    media_type text not null,
    primary key (repository, digest)
);
create index manifests_by_digest on manifests (digest);

-- A repository may serve a blob only if it has a link to it.
create table links (
    repository text not null,
    digest text not null,
    size bigint not null,
    primary key (repository, digest)
);
create index links_by_digest on links (digest);

-- Every held manifest that a tag has meant; the latest is what it means now.
create table tags (
    repository text not null,
    tag text not null,
    digest text not null,
    seen_at bigint not null,
    primary key (repository, tag, digest)
);
create index tags_by_digest on tags (digest, repository, tag, seen_at);

-- The upstream's last answer about the referrers of a held manifest: an index, or '' for "no such API".
create table referrer_lists (
    repository text not null,
    digest text not null,
    answer text not null,
    primary key (repository, digest)
);
create index referrer_lists_by_digest on referrer_lists (digest);
