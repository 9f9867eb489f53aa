-- Stock is what was imported or pushed. Its rows in manifests, links and tags have '+' and the source
-- name as their repository.

-- Set on a pushed blob until a manifest claims it.
alter table links add column unclaimed_since bigint;
create index unclaimed_links on links (unclaimed_since) where unclaimed_since is not null;

-- The blobs and manifests that each manifest in stock names, held or not.
create table needs (
    repository text not null,
    manifest text not null,
    digest text not null,
    primary key (repository, manifest, digest)
);
create index needs_by_digest on needs (repository, digest, manifest);

-- The manifests in stock that have a subject.
create table referrers (
    repository text not null,
    digest text not null,
    subject text not null,
    -- JSON, as the referrers API lists it.
    descriptor text not null,
    primary key (repository, digest)
);
create index referrers_by_subject on referrers (repository, subject);

-- What clients asked for and did not get.
create table misses (
    -- The source name, with a tag or a digest.
    image text not null,
    -- '' if the whole image is absent.
    platform text not null,
    -- The manifest or blob that was asked for, or ''.
    digest text not null,
    requests bigint not null,
    asked_at bigint not null,
    primary key (image, platform)
);
create index misses_by_time on misses (asked_at);
