//! What a request's name stands for. A connection's requests are mostly for one repository, so the last
//! answer is kept.

use std::sync::Arc;

use http::HeaderValue;
use http::request::Parts;
use parking_lot::Mutex;

use super::route;
use crate::access::Source;
use crate::cache::{self, Target, View};
use crate::oci::Invalid;
use crate::server::peer::host;

pub struct Named {
    pub source: Source,
    pub target: cache::Result<Arc<Target>>,
    /// For `OCI-Namespace`.
    pub namespace: Option<HeaderValue>,
    /// All that the source name depends on: the path's name, the query and the host.
    written: [Box<str>; 3],
}

#[derive(Default)]
pub struct LastName(Mutex<Option<Arc<Named>>>);

impl LastName {
    pub async fn resolve(
        &self,
        view: &Arc<View>,
        request: &Parts,
        name: &str,
    ) -> Result<Arc<Named>, Invalid> {
        let written = [name, request.uri.query().unwrap_or_default(), host(request).unwrap_or_default()];
        if let Some(last) = &*self.0.lock()
            && last.written.iter().map(AsRef::<str>::as_ref).eq(written)
            && last.target.as_ref().is_ok_and(|target| Arc::ptr_eq(&target.config, &view.config))
        {
            return Ok(Arc::clone(last));
        }
        let source = route::source(&view.config, request, name)?;
        let namespace =
            source.is_from_ns.then(|| HeaderValue::from_str(source.name.registry().as_str()).ok()).flatten();
        let target = view.target(&source.name).await;
        Ok(Arc::clone(self.0.lock().insert(Arc::new(Named {
            source,
            target,
            namespace,
            written: written.map(Box::from),
        }))))
    }
}
