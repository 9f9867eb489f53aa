//! Which images some manifests have, and what each is to become.

use std::collections::HashMap;
use std::fmt;

use super::{Field, Manifest, Naming, Renames};
use crate::oci::{Digest, ImageRef};

/// Something to tell the user, about a field if it is about one.
pub struct Remark<'t> {
    pub field: Option<Field<'t>>,
    pub message: String,
}

impl fmt::Display for Remark<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.field.iter().try_for_each(|field| write!(f, "{field}: "))?;
        f.write_str(&self.message)
    }
}

/// One spelling of an image.
pub struct Image<'t> {
    /// Where it first appears.
    pub field: Field<'t>,
    pub source: ImageRef,
    pub new: ImageRef,
}

impl<'t> Image<'t> {
    pub fn is_renamed(&self) -> bool {
        self.new.name != self.source.name
    }

    pub fn remark(&self, message: impl fmt::Display) -> Remark<'t> {
        Remark { field: Some(self.field), message: format!("{}: {message}", self.field.value()) }
    }
}

#[derive(Default)]
pub struct Plan<'t> {
    pub images: Vec<Image<'t>>,
    pub warnings: Vec<Remark<'t>>,
}

impl<'t> Plan<'t> {
    /// One that changes nothing yet. A value that is no image, such as `$(IMAGE)`, only gets a warning.
    pub fn new(manifests: &[Manifest<'t>]) -> Self {
        let (mut plan, mut seen) = (Self::default(), HashMap::<_, Option<String>>::new());
        for field in manifests.iter().flat_map(Manifest::fields) {
            let add = || {
                let add = |it: ImageRef| plan.images.push(Image { field, new: it.clone(), source: it });
                read_name(field.value()).map(add).err()
            };
            let warning = seen.entry(field.value()).or_insert_with(add).clone();
            plan.warnings.extend(warning.map(|message| Remark { field: Some(field), message }));
        }
        plan
    }

    /// Gives each image its local name, and says which can have none.
    pub fn name(&mut self, naming: Naming) -> Vec<Remark<'t>> {
        let name = |image: &mut Image<'t>| {
            let invalid = naming.local_name(&image.source).map(|new| image.new = new).err()?;
            Some(image.remark(format_args!("it cannot be renamed: {invalid}")))
        };
        self.images.iter_mut().filter_map(name).collect()
    }

    /// Fails if the rules give two images one name and tag. A digest keeps them apart. An image that has a
    /// rule's result for its name already is the same one, rewritten earlier.
    pub fn check_collisions(&self, naming: Naming) -> Result<(), Remark<'t>> {
        let is_mapped = |image: &&Image| {
            let ImageRef { name, digest, .. } = &image.source;
            image.is_renamed() && digest.is_none() && naming.target(name).is_ok_and(|target| target != *name)
        };
        let mut owners = HashMap::new();
        for image in self.images.iter().filter(is_mapped) {
            let owner = *owners.entry(image.new.clone().or_latest()).or_insert(image);
            if owner.source.name != image.source.name {
                let (Image { source, field, .. }, new) = (owner, &image.new);
                let message = format!(
                    "{} and {source} ({field}) would both become {new}; give one a namespace of its own in \
                     the registries rules",
                    image.source
                );
                return Err(Remark { field: Some(image.field), message });
            }
        }
        Ok(())
    }

    /// An image that keeps its name keeps its spelling too.
    pub fn renames(&self) -> Renames<'t> {
        let rename = |image: &Image<'t>| {
            let old = image.field.value();
            match image.new.digest {
                _ if image.is_renamed() => Some((old, image.new.to_string())),
                Some(digest) if image.source.digest.is_none() => Some((old, format!("{old}@{digest}"))),
                _ => None,
            }
        };
        self.images.iter().filter_map(rename).collect()
    }
}

/// The error is the warning to give.
fn read_name(value: &str) -> Result<ImageRef, String> {
    let skipped = |cause: &dyn fmt::Display| format!("{:?} is skipped: {cause}", format!("{value:.300}"));
    if value.contains("://") {
        // It is not quoted, since it can hold a password.
        return Err("a URL is skipped: an image's name has no scheme".into());
    }
    if value.parse::<Digest>().is_ok() {
        return Err(skipped(&"it is the ID of an image on the node"));
    }
    value.parse().map_err(|invalid| skipped(&invalid))
}
