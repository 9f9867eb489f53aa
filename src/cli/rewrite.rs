//! `layerhaul rewrite` and `images`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, bail};
use clap::Args;

use super::rewrite_files::{self, Source};
use super::rewrite_lookups::Lookups;
use super::{ConfigFile, block_on, print};
use crate::config::{Config, FieldPath, Glob, ImagePath, ProxyHost, RewriteSettings, SecretName};
use crate::rewrite::{Fault, FunctionOptions, Manifest, Naming, Plan, Remark, Renames, ResourceList, Tree};

#[derive(Args)]
pub struct Images {
    /// Kubernetes YAML or JSON, or directories of them [default: stdin]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    config: ConfigFile,
    /// A further field that holds an image, such as 'spec.steps[].image'; may be repeated
    #[arg(long = "path", value_name = "PATH")]
    paths: Vec<FieldPath>,
    /// A glob of variables that hold an image, beside RELATED_IMAGE_*; may be repeated
    #[arg(long = "variable", value_name = "GLOB")]
    variables: Vec<Glob>,
}

#[derive(Args)]
pub struct Rewrite {
    /// Send each name through the proxy at this host
    #[arg(long, value_name = "HOST")]
    via: Option<ProxyHost>,
    /// Add this Secret to the imagePullSecrets of each pod spec that changes
    #[arg(long, value_name = "NAME")]
    pull_secret: Option<SecretName>,
    /// Rename only the images that an anonymous client cannot pull
    #[arg(long)]
    private_only: bool,
    /// Fix each tag to its current digest
    #[arg(long)]
    digests: bool,
    /// Change the files instead of printing them
    #[arg(short, long, requires = "files")]
    in_place: bool,
    #[command(flatten)]
    images: Images,
}

impl Images {
    pub fn run(self) -> anyhow::Result<()> {
        let settings = self.settings().over(&self.config.load()?.rewrite);
        let sources = rewrite_files::read(&self.files)?;
        let trees = trees(&sources)?;
        let plan = Plan::new(&manifests(&trees, &settings)?);
        warn(&plan);
        let images: BTreeSet<_> =
            plan.images.into_iter().map(|it| it.source.or_latest().to_string()).collect();
        Ok(images.iter().try_for_each(print)?)
    }

    fn settings(&self) -> RewriteSettings {
        let paths = self.paths.iter().map(|path| ImagePath { kind: None, path: path.clone() }).collect();
        RewriteSettings { paths, variables: self.variables.clone(), ..RewriteSettings::default() }
    }
}

impl Rewrite {
    pub fn run(mut self) -> anyhow::Result<()> {
        let mut config = self.images.config.load()?;
        let sources = rewrite_files::read(&self.images.files)?;
        let trees = trees(&sources)?;
        let function = if let [tree] = &trees[..] { ResourceList::of(tree)? } else { None };
        self.settle(&mut config, function.map(ResourceList::options).transpose()?.unwrap_or_default());

        let manifests = manifests(&trees, &config.rewrite)?;
        let mut plan = Plan::new(&manifests);
        let error = self.decide(&mut plan, &config)?.err();
        let renames = if error.is_none() { plan.renames() } else { Renames::new() };
        warn(&plan);
        let texts = match (function, &manifests[..], &error) {
            (Some(list), [manifest], _) => {
                vec![list.answer(manifest, &renames, &plan.warnings, error.as_ref())?]
            }
            (_, _, None) => manifests.iter().map(|it| it.rewritten(&renames)).collect::<Result<_, _>>()?,
            (_, _, Some(error)) => bail!("{error}"),
        };
        match (self.in_place, &error) {
            (false, _) => rewrite_files::print(&sources, &texts)?,
            (true, None) => {
                let changed = rewrite_files::replace(&sources, &texts)?;
                eprintln!("changed {changed} of {} files", sources.len());
            }
            (true, Some(_)) => {}
        }
        error.map_or(Ok(()), |error| bail!("{error}"))
    }

    /// Flags count before `functionConfig`, and that before the configuration.
    fn settle(&mut self, config: &mut Config, options: FunctionOptions) {
        let FunctionOptions { via, pull_secret, private_only, digests, registries, paths, variables } =
            options;
        let function = RewriteSettings { via, pull_secret, paths, variables };
        let (via, pull_secret) = (self.via.take(), self.pull_secret.take());
        let flags = RewriteSettings { via, pull_secret, ..self.images.settings() };
        config.rewrite = flags.over(&function).over(&config.rewrite);
        self.private_only |= private_only;
        self.digests |= digests;
        if let Some(mapping) = registries {
            config.mapping = mapping.sparing(config.upstreams.hosted().cloned().collect());
        }
    }

    /// The inner error is about an image.
    fn decide<'t>(&self, plan: &mut Plan<'t>, config: &Config) -> anyhow::Result<Result<(), Remark<'t>>> {
        let naming = Naming { config, via: config.rewrite.via.as_ref() };
        if let Some(error) = plan.name(naming).into_iter().next() {
            return Ok(Err(error));
        }
        if naming.via.is_none() && !self.digests && plan.images.iter().all(|image| !image.is_renamed()) {
            eprintln!(
                "note: no image changes; names change by --via, or by the registries rules of --config"
            );
        }
        if !self.private_only && !self.digests {
            return Ok(plan.check_collisions(naming));
        }
        block_on(async {
            let lookups = Lookups::new(naming).context("cannot use --private-only or --digests")?;
            if self.private_only {
                lookups.spare_public(plan).await;
            }
            Ok(match plan.check_collisions(naming) {
                Ok(()) if self.digests => lookups.add_digests(plan).await,
                outcome => outcome,
            })
        })
    }
}

fn trees(sources: &[Source]) -> Result<Vec<Tree<'_>>, Fault> {
    sources.iter().map(|source| Tree::parse(&source.name, &source.text)).collect()
}

fn manifests<'t>(trees: &'t [Tree<'t>], settings: &'t RewriteSettings) -> Result<Vec<Manifest<'t>>, Fault> {
    trees.iter().map(|tree| Manifest::new(tree, settings)).collect()
}

fn warn(plan: &Plan) {
    plan.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
}
