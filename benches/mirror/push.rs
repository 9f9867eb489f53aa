//! Pushes into an empty registry. Only layerhaul asks for a login.

use std::time::Instant;

use crate::measure::{Measure, Sample};
use crate::server::{Contender, REPOSITORY, TAG};
use crate::support::programs::{DockerRegistry, Shell};
use crate::support::{Archive, Image, Proxy};
use crate::usage::Meter;

const HOSTING: &str = "{defaultUpstream: corp.test, upstreams: {corp.test: {hosted: true}}}";

/// An image on a user's disk.
pub struct Layout(Shell);

impl Layout {
    pub fn with(layers: &[usize]) -> Self {
        let shell = Shell::new();
        for (path, bytes) in Archive::layout(&[("", &Image::new(1, layers))]).0 {
            shell.write(&format!("layout/{path}"), bytes);
        }
        Self(shell)
    }

    pub async fn push(&self, contender: Contender) -> Sample {
        if contender == Contender::DockerRegistry {
            let storage = Shell::new();
            let quiet = "log: {level: error, accesslog: {disabled: true}}";
            let registry = DockerRegistry::start(&storage, "", quiet).await;
            return self.push_to(&registry.address.to_string(), registry.daemon.pid()).await;
        }
        let proxy = Proxy::start(HOSTING);
        let (host, token) = (proxy.address(), proxy.admin_token());
        self.0.run(&format!("crane auth login {host} --username admin --password {token}")).await;
        self.push_to(host, proxy.pid()).await
    }

    async fn push_to(&self, host: &str, pid: u32) -> Sample {
        rustix::fs::sync();
        let (meter, start) = (Meter::start(pid), Instant::now());
        self.0.run(&format!("crane push layout {host}/{REPOSITORY}:{TAG}")).await;
        let seconds = start.elapsed().as_secs_f64();
        Sample::from([(Measure::Time, seconds), (Measure::Heap, meter.finish().peak_heap)])
    }
}
