//! `layerhaul push`, with another layerhaul as the site's registry.

use std::process::Command;

use crate::site::*;

fn start_registry() -> Proxy {
    Proxy::start("defaultUpstream: corp.test\nupstreams: {corp.test: {hosted: true}}")
}

fn push(gap: &Gap, registry: &Proxy, arguments: &str) -> Command {
    gap.write("password", registry.admin_token() + "\r\n");
    let mut command = gap.within(&format!("push --username admin {arguments}"));
    command.stdin(std::fs::File::open(gap.path("password")).unwrap());
    command
}

/// What a push says that it sent.
fn sent(mut command: Command) -> String {
    let (code, _, errors) = outcome(&mut command);
    assert_eq!(code, 0, "{errors}");
    errors.rsplit("sent ").next().unwrap().trim().into()
}

#[tokio::test]
async fn held_images_go_with_their_signatures_and_only_once() {
    let (gap, registry, index) = (Gap::new(), start_registry(), two_platforms(1));
    let (sbom, signature) =
        (Image::artifact(2, "application/spdx+json").about(&index), Image::new(3, &[100]));
    gap.upstream.set(|it| it.referrers_api = true);
    gap.upstream.push(APP, "v1", &index);
    gap.upstream.push_untagged(APP, &sbom);
    gap.upstream.push(APP, &attachment_tag(&index, ".sig"), &signature);
    let to = format!("--all --to {}/mirror", registry.url);
    assert_fails(push(&gap, &registry, &to), "holds no tagged image");
    gap.carry(V1);
    assert_fails(gap.within(&format!("push {to}")), "--username");
    assert_fails(push(&gap, &registry, "--all"), "--to");

    let report = succeed(push(&gap, &registry, &to));

    assert_eq!(report, format!("pushed {}/mirror/{APP}:v1 ({})\n", registry.address(), index.digest()));
    let (client, name) = (registry.client.architecture("arm64"), "mirror/team/app");
    assert_eq!(client.pull(name, "v1").await.unwrap(), index.digest());
    assert_eq!(client.pull(name, &attachment_tag(&index, ".sig")).await.unwrap(), signature.digest());
    assert_eq!(referrers(&client, name, &index).await, [sbom.digest()]);
    assert_eq!(sent(push(&gap, &registry, &to)), "0 B");
}

#[tokio::test]
async fn a_bundle_goes_under_its_mapped_names_unless_two_would_share_one() {
    let (gap, registry, image) = (Gap::new(), start_registry(), Image::new(1, &[KIB]));
    let settings = json!({
        "upstreams": {"site.test": {"url": registry.url, "username": "admin", "password": registry.admin_token()}},
        "defaultUpstream": "site.test",
        "registries": {"defaultRegistry": "site.test", "defaultNamespace": "flat"},
    });
    gap.write("site.yaml", settings.to_string());
    let push = |names: [&str; 2]| {
        gap.write("site.tar", Archive::layout(&names.map(|name| (name, &image))).tar());
        gap.within("push --bundle site.tar --config site.yaml")
    };

    assert_fails(
        push(["a.test/one/app:v1", "b.test/two/app:v2"]),
        "would both be pushed to site.test/flat/app",
    );
    assert_eq!(registry.stored_files(), []);

    succeed(push(["a.test/one/app:v1", "b.test/two/web:v1"]));
    for name in ["flat/app", "flat/web"] {
        assert_eq!(registry.client.pull(name, "v1").await.unwrap(), image.digest());
    }
}

#[tokio::test]
async fn a_delta_needs_its_base_in_the_registry_or_beside_it() {
    let (gap, registry, shared) = (Gap::new(), start_registry(), Content::layer(1, KIB));
    let [first, second] = [1, 2].map(|seed| Image::of_layers(seed, [shared.clone()]));
    gap.write("base.tar", Archive::layout(&[("", &first)]).tar());
    for (file, name) in [("delta.tar", V2), ("other.tar", "origin.test/other:v2")] {
        gap.write(file, Archive::layout(&[(name, &second)]).without(&shared).tar());
    }
    let push = |bundles: &str| push(&gap, &registry, &format!("--to {} --name {V1} {bundles}", registry.url));

    assert_fails(push("--bundle delta.tar"), "together with its base");
    assert_status(&registry.client.manifest(APP, "v2").await, 404);

    succeed(push("--bundle base.tar"));
    succeed(push("--bundle delta.tar"));
    succeed(push("--bundle base.tar --bundle other.tar"));
    for (name, tag) in [(APP, "v1"), (APP, "v2"), ("other", "v2")] {
        registry.client.pull(name, tag).await.unwrap();
    }
}

#[tokio::test]
async fn an_index_that_lacks_a_platform_is_narrowed_only_on_request() {
    let (gap, registry, index) = (Gap::new(), start_registry(), two_platforms(1));
    gap.upstream.push(APP, "v1", &index);
    gap.carry(&format!("{V1} --platform linux/amd64"));
    let arguments = format!("{V1} --to {}", registry.url);

    assert_fails(push(&gap, &registry, &arguments), "lacks linux/arm64");
    assert_contains(&succeed(push(&gap, &registry, &format!("{arguments} --narrow"))), "without linux/arm64");

    assert_ne!(registry.client.pull(APP, "v1").await.unwrap(), index.digest());
}

#[tokio::test]
async fn a_registry_that_never_ends_an_upload_is_given_up_on() {
    let (gap, storage) = (Gap::new(), Registry::start());
    storage.inject(On::any(), Fault::Silence);
    let place = format!("{}/upload", storage.url());
    let begin = Fault::script(move |seen, reply| {
        if seen.method == Method::POST {
            *reply = Reply::new(202, "").with("location", &place);
        }
    });
    gap.upstream.inject(On::any(), begin);
    gap.write("site.yaml", config(&gap.upstream, json!({"timeouts": {"upstreamStall": "20ms"}})));
    gap.write("site.tar", Archive::layout(&[(V1, &Image::new(1, &[KIB]))]).tar());

    let push = gap.within(&format!("push --bundle site.tar --config site.yaml --to {}", gap.upstream.url()));

    assert_fails(push, "did not answer within");
}
