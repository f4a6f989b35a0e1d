//! What all requests share, and the choice of a request's agent.

use std::sync::Arc;

use taskkeep_core::{Error, Timestamp};
use taskkeep_engine::{AgentSpec, Engine, FailureFilter, Inspector, Service};

use crate::{
    access::{Gate, Quotas},
    config::{Config, SetupError},
    wire::fault::quoted,
};

/// The state of the router.
pub(crate) struct Server {
    pub(crate) engine: Arc<Engine>,
    pub(crate) inspector: Inspector,
    pub(crate) config: Config,
    pub(crate) gate: Gate,
    pub(crate) quotas: Arc<Quotas>,
}

impl Server {
    pub(crate) async fn new(
        engine: Arc<Engine>,
        config: &Config,
        earlier: Option<&Self>,
    ) -> Result<Self, SetupError> {
        let gate = Gate::new(config, earlier.map(|it| &it.gate)).await?;
        let quotas = Arc::new(Quotas::new(config, earlier.map(|it| &*it.quotas)));
        let inspector = engine.inspector();
        Ok(Self { engine, inspector, config: config.clone(), gate, quotas })
    }

    /// The agent at that path. An earlier name leads to it too, unless that is now the server's own.
    pub(crate) fn agent(&self, name: &str) -> Option<&Arc<Service>> {
        self.engine.service(name).filter(|service| {
            let spec = service.spec();
            !spec.internal && (spec.name == name || AgentSpec::check_name(name).is_ok())
        })
    }

    /// `filter`, with the earlier names of its agent.
    pub(crate) fn with_former_names(&self, filter: FailureFilter) -> FailureFilter {
        let service = filter.agent.as_ref().and_then(|name| self.engine.service(name));
        let names = service.into_iter().flat_map(|service| service.spec().formerly.clone());
        FailureFilter { formerly: names.collect(), ..filter }
    }

    /// The agent that a request's path and `tenant` choose.
    pub(crate) fn select<'a>(
        &'a self,
        named: Option<&'a Arc<Service>>,
        tenant: &str,
    ) -> Result<&'a Arc<Service>, Error> {
        let problem = match (named, tenant, self.engine.services()) {
            (Some(service), _, _) if tenant.is_empty() || service.spec().has_name(tenant) => {
                return Ok(service);
            }
            (None, "", [lone]) => return Ok(lone),
            (Some(_), _, _) => "names another agent than the path does".into(),
            (None, "", _) => format!("is required at the root. {}", self.directions()),
            (None, name, _) => match self.agent(name) {
                Some(service) => return Ok(service),
                None => format!("no agent is named {}. {}", quoted(name), self.directions()),
            },
        };
        Err(Error::invalid("tenant", problem))
    }

    /// A sentence for error messages that says where the agents are.
    pub(crate) fn directions(&self) -> String {
        let services = self.engine.services().iter();
        let paths: Vec<_> = services.map(|service| format!("/{}/", service.spec().name)).collect();
        format!("This server's agents are under {}", paths.join(", "))
    }

    pub(crate) fn now(&self) -> Timestamp {
        (self.engine.settings().clock)()
    }
}
