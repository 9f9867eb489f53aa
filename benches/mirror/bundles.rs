//! Exports and imports, beside what this machine can hash and write.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::measure::{Measure, Sample};
use crate::server::{REPOSITORY, Setup, TAG};
use crate::support::image::OCI_LAYER;
use crate::support::{Archive, Content, Image, MIB, Proxy, Registry, heap_if_running};

const LAYERS: usize = 20;
const HEAP_INTERVAL: Duration = Duration::from_millis(5);

/// Runs a command beside the proxy's configuration. The heap is that of both processes.
pub fn timed(proxy: &Proxy, arguments: &str) -> Sample {
    // Nobody pays for writing out what the last contender left in memory.
    rustix::fs::sync();
    let (mut command, start, mut peak) = (proxy.cli(arguments), Instant::now(), 0);
    command.current_dir(proxy.path("")).stdout(Stdio::null());
    let mut child = command.stderr(File::create(proxy.path("command.log")).unwrap()).spawn().unwrap();
    while child.try_wait().unwrap().is_none() {
        peak = peak.max(proxy.heap() + heap_if_running(child.id()).unwrap_or(0));
        std::thread::sleep(HEAP_INTERVAL);
    }
    assert!(child.wait().unwrap().success(), "{}", fs::read_to_string(proxy.path("command.log")).unwrap());
    Sample::from([(Measure::Time, start.elapsed().as_secs_f64()), (Measure::Heap, peak as f64)])
}

fn import(archive: &Path) -> Sample {
    timed(&Proxy::start("offline: true"), &format!("import {}", archive.display()))
}

/// One large image, in a warm cache and in that cache's `site.tar`.
pub struct Large {
    image: Image,
    proxy: Proxy,
    upstream: Registry,
}

impl Large {
    pub fn of(bytes: usize) -> Self {
        // Windows on one buffer have different digests, and cost the memory of one layer.
        let (size, upstream) = (bytes / LAYERS, Registry::start());
        let noise = Content::layer(1, size + LAYERS).bytes;
        let layers = (0..LAYERS).map(|start| Content::new(OCI_LAYER, noise.slice(start..start + size)));
        let image = Image::of_layers(1, layers);
        upstream.push(REPOSITORY, TAG, &image);
        let large = Self { image, proxy: Setup::before(&upstream).layerhaul().start(), upstream };
        large.write_bundle();
        large
    }

    pub fn export(&self) -> Sample {
        fs::remove_file(self.proxy.path("site.tar")).unwrap();
        self.upstream.reset_counts();
        let sample = self.write_bundle();
        assert_eq!(self.upstream.blob_bytes_sent(), 0, "the cache was not warm");
        self.as_rate(sample)
    }

    pub fn import(&self) -> Sample {
        self.as_rate(import(&self.proxy.path("site.tar")))
    }

    pub fn hash(&self) -> Sample {
        self.rate_of(|| {
            for blob in &self.image.blobs {
                std::hint::black_box(Sha256::digest(&blob.bytes));
            }
        })
    }

    pub fn write(&self) -> Sample {
        let mut file = tempfile::tempfile().unwrap();
        rustix::fs::sync();
        self.rate_of(|| {
            let pieces = self.image.blobs.iter().flat_map(|blob| blob.bytes.chunks(MIB));
            pieces.for_each(|piece| file.write_all(piece).unwrap());
            file.sync_all().unwrap();
        })
    }

    fn write_bundle(&self) -> Sample {
        timed(&self.proxy, &format!("export {REPOSITORY}:{TAG} -o site.tar"))
    }

    fn rate_of(&self, work: impl FnOnce()) -> Sample {
        let start = Instant::now();
        work();
        self.as_rate(Sample::from([(Measure::Time, start.elapsed().as_secs_f64())]))
    }

    fn as_rate(&self, mut sample: Sample) -> Sample {
        let seconds = sample.remove(&Measure::Time).unwrap();
        sample.insert(Measure::Throughput, self.image.blob_bytes() as f64 / seconds);
        sample
    }
}

/// An archive in the format of `docker save` before version 25, with no layer twice.
pub struct Saved(TempDir);

impl Saved {
    pub fn with(images: u64, layers: u64, size: usize) -> Self {
        let image = |number| {
            let layers = (0..layers).map(|place| Content::layer(number * layers + place, size));
            (format!("{REPOSITORY}-{number}:{TAG}"), layers.collect())
        };
        let (archive, directory) =
            (Archive::docker(&Vec::from_iter((0..images).map(image))), TempDir::new().unwrap());
        fs::write(directory.path().join("saved.tar"), archive.tar()).unwrap();
        Self(directory)
    }

    pub fn import(&self) -> Sample {
        import(&self.0.path().join("saved.tar"))
    }
}
