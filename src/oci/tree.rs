//! The images below a manifest, however its indexes nest, and which of them a platform takes.

use std::collections::{HashSet, VecDeque};
use std::str::FromStr;
use std::sync::Arc;

use super::{Digest, Invalid, Outline, Platform};

const DEPTH_LIMIT: usize = 8;
const ENTRY_LIMIT: usize = 10_000;

/// Which platforms of an image are meant.
#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::Display)]
pub enum Selector {
    #[display("all")]
    All,
    One(Platform),
}

impl FromStr for Selector {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text == "all" { Ok(Self::All) } else { text.parse().map(Self::One) }
    }
}

/// A manifest that is not an index.
#[derive(Clone, Debug)]
pub struct Leaf {
    pub digest: Digest,
    pub platform: Option<Platform>,
}

#[derive(Debug, Default)]
pub struct Tree {
    /// Those that could be loaded, the root first.
    pub indexes: Vec<Digest>,
    pub leaves: Vec<Leaf>,
    /// Whether entries were left out, for being deeper or more than the limits.
    pub is_cut: bool,
}

impl Tree {
    pub const LIMITS: &str = "8 indexes deep and 10,000 entries";

    /// `load` is asked for nested indexes alone, and may lack some.
    pub async fn grow<E, F: Future<Output = Result<Option<Arc<Outline>>, E>>>(
        root: Digest,
        outline: &Arc<Outline>,
        load: impl Fn(Digest) -> F,
    ) -> Result<Self, E> {
        if !outline.is_index {
            return Ok(Self { leaves: vec![Leaf { digest: root, platform: None }], ..Self::default() });
        }
        let (mut tree, mut seen) = (Self::default(), HashSet::new());
        let mut queue = VecDeque::from([(root, None, 1)]);
        while let Some((digest, inherited, depth)) = queue.pop_front() {
            let index = if depth == 1 { Some(Arc::clone(outline)) } else { load(digest).await? };
            let Some(index) = index else { continue };
            tree.indexes.push(digest);
            for entry in &index.manifests {
                let platform: Option<Platform> = entry.platform.as_deref().or(inherited.as_ref()).cloned();
                if seen.len() == ENTRY_LIMIT || entry.is_index && depth == DEPTH_LIMIT {
                    tree.is_cut = true;
                } else if seen.insert((entry.digest, platform.clone())) {
                    match entry.is_index {
                        true => queue.push_back((entry.digest, platform, depth + 1)),
                        false => tree.leaves.push(Leaf { digest: entry.digest, platform }),
                    }
                }
            }
        }
        Ok(tree)
    }

    /// The best match with its equals, such as the same image in another compression. Entries that name
    /// no platform suit any, and rank last.
    pub fn select(&self, selector: &Selector) -> Vec<&Leaf> {
        let Selector::One(host) = selector else { return self.leaves.iter().collect() };
        let best = self.platforms().filter(|it| host.rank(it).is_some()).min_by_key(|it| host.rank(it));
        self.leaves.iter().filter(|leaf| leaf.platform.as_ref() == best).collect()
    }

    /// Whichever of the usual platforms it has; or all there is, where there is no choice of platforms.
    pub fn usual_selectors(&self) -> Vec<Selector> {
        let is_native = |host: &Platform| {
            self.platforms().any(|it| host.has_architecture_of(it) && host.rank(it).is_some())
        };
        let usual: Vec<_> = Platform::usual().into_iter().filter(is_native).map(Selector::One).collect();
        let has_no_choice = self.indexes.is_empty() || self.platforms().next().is_none();
        if usual.is_empty() && has_no_choice { vec![Selector::All] } else { usual }
    }

    /// Attestations are left out.
    pub fn platforms(&self) -> impl Iterator<Item = &Platform> {
        self.leaves.iter().flat_map(|leaf| &leaf.platform).filter(|platform| !platform.is_unknown())
    }
}
