//! The `preheat` section.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::inputs::Inputs;
use super::instance::{InstanceSection, LOCAL};
use super::values::or_default;
use super::{Config, ConfigError, InstanceRef, InstanceSpec, PolicySpec, Size};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PreheatSection {
    /// The most bytes a second that all preheats together may fetch. Default: no limit.
    bandwidth: Option<Size>,
    #[serde(deserialize_with = "or_default")]
    #[schemars(with = "Vec<InstanceSection>")]
    instances: Vec<Spanned<InstanceSection>>,
    #[serde(deserialize_with = "or_default")]
    #[schemars(with = "Vec<PolicySpec>")]
    policies: Vec<Spanned<PolicySpec>>,
}

#[derive(Debug, Default)]
pub struct PreheatSettings {
    pub bandwidth: Option<Size>,
    pub instances: Vec<InstanceSpec>,
    /// Each has a target, by name.
    pub policies: Vec<PolicySpec>,
}

impl PreheatSection {
    pub(super) fn resolve(
        self,
        config: &Config,
        inputs: &mut Inputs,
    ) -> Result<PreheatSettings, ConfigError> {
        let mut settings = PreheatSettings { bandwidth: self.bandwidth, ..PreheatSettings::default() };
        let (mut names, mut default) = (HashSet::from([LOCAL.to_owned()]), None);
        for section in &self.instances {
            let spec = section.value.resolve(inputs).map_err(|error| error.at(section))?;
            if !names.insert(spec.name.to_string())
                || spec.default && default.replace(spec.name.to_string()).is_some()
            {
                return Err(
                    ConfigError::new("an earlier instance has this name, or is the default").at(section)
                );
            }
            settings.instances.push(spec);
        }
        for section in &self.policies {
            let (spec, bad) = (&section.value, |cause| ConfigError::new(cause).at(section));
            let target =
                spec.target.as_ref().map(InstanceRef::to_string).or(default.clone()).unwrap_or(LOCAL.into());
            if !names.contains(&target) {
                return Err(bad(format!(
                    "target: {target:?} is not local or the name of an instance in this file"
                )));
            }
            if settings.policies.iter().any(|earlier| earlier.name == spec.name) {
                return Err(bad(format!("name: there is already a policy named {}", spec.name)));
            }
            spec.validate(config, target == LOCAL).map_err(bad)?;
            settings.policies.push(PolicySpec { target: Some(InstanceRef::Name(target)), ..spec.clone() });
        }
        Ok(settings)
    }
}
