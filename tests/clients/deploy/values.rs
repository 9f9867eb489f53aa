//! The values that the chart refuses.

use super::*;

const TEMPLATE: &str =
    "helm template project/deploy/chart --set image.repository=registry.corp.test/layerhaul";
const NO_FALLBACK: &str = "nodes.enabled=true,nodes.fallback=false";

#[tokio::test]
#[ignore = "needs helm"]
async fn values_that_cannot_work_are_refused_by_name() {
    let shell = project_shell();
    for (values, reason) in [
        ("image.repository=", "set image.repository"),
        ("image.repository=registry.corp.test/layerhaul:1", "/image/repository"),
        ("replicas=2", "'replicas' not allowed"),
        ("tls.enable=true", "'enable' not allowed"),
        ("storage.size=50GB", "/storage/size"),
        ("config.listen=:443", "use the value service.port"),
        ("replicaCount=2", "more than one replica needs"),
        ("objectStore.url=s3://bucket", "or neither"),
        ("database.existingSecret=db", "or neither"),
        ("objectStore.url=s3://bucket,database.existingSecret=db,storage.existingClaim=old", "emptyDir"),
        ("config.tls.clientCaFile=ca.crt", "needs tls.enabled"),
        ("tls.enabled=true,config.tls.keyFile=own", "takes only clientCaFile"),
        ("tls.existingSecret=own", "need tls.enabled"),
        ("webhook.enabled=true", "only over HTTPS"),
        ("nodes.enabled=true,tls.enabled=true", "set nodes.mirrorUrl"),
        ("nodes.enabled=true,service.type=ClusterIP", "set nodes.mirrorUrl"),
    ] {
        let error = shell.fail(&format!("{TEMPLATE},{values}")).await;
        assert!(error.contains(reason), "{values}: {error}");
    }
}

#[tokio::test]
#[ignore = "needs helm"]
async fn the_mirrors_own_image_never_depends_on_the_mirror() {
    let shell = project_shell();
    for values in [
        "nodes.registries=null",
        "nodes.registries={quay.io,Registry.Corp.Test}",
        "nodes.registries={docker.io},image.repository=acme/layerhaul",
        "nodes.registries={docker.io},image.repository=index.docker.io/acme/layerhaul",
        "nodes.registries={registry-1.docker.io},image.repository=docker.io/acme/layerhaul",
    ] {
        let error = shell.fail(&format!("{TEMPLATE},{NO_FALLBACK},{values}")).await;
        assert!(error.contains("could not pull its own image"), "{values}: {error}");
    }
    shell.run(&format!("{TEMPLATE},{NO_FALLBACK},nodes.registries={{docker.io}}")).await;
}
