//! `layerhaul resolve`.

use clap::Args;

use super::{ConfigFile, print};
use crate::oci::ImageRef;

#[derive(Args)]
pub struct Resolve {
    #[command(flatten)]
    config: ConfigFile,
    /// Also say, on stderr, which rule decided and which upstream serves the result
    #[arg(long)]
    explain: bool,
    #[arg(required = true, value_name = "IMAGE")]
    images: Vec<String>,
}

impl Resolve {
    pub fn run(self) -> anyhow::Result<()> {
        let config = self.config.load()?;
        for text in &self.images {
            let mapped =
                text.parse().and_then(|image: ImageRef| Ok((config.mapping.map(&image.name)?, image)));
            let ((name, reason), source) = match mapped {
                Ok(mapped) => mapped,
                // As KubeBlocks does, so that each input has its line.
                Err(invalid) => {
                    eprintln!("warning: left unchanged: {invalid}");
                    print(text)?;
                    continue;
                }
            };
            if self.explain {
                let upstream = match config.upstreams.find(name.registry()) {
                    Some(upstream) => format!("served by the upstream {}", upstream.key),
                    None => format!("refused, since {} is not among the upstreams", name.registry()),
                };
                eprintln!("{} -> {name}: {reason}; {upstream}", source.name);
            }
            print(ImageRef { name, ..source })?;
        }
        Ok(())
    }
}
