//! Everything that talks to a server: the load itself, and the few requests around it.

mod http;
mod load;
mod probe;
mod secrets;
mod watch;

pub use http::{Address, AddressError, Client, Proxy, Route, RouteError, check_header};
pub use load::{
    Endpoint, EngineError, Finished, FollowUp, Paced, Pacer, Phase, Plan, Progress, SessionHeader,
    Stop, input_of, run,
};
pub use probe::{
    Identity, ServerTokenizer, engine_setup, identify, router_workers, spread_connections,
};
pub use secrets::{HIDDEN, Secrets};
pub use tokentime_net::Trust;
pub use watch::{Watch, while_watching};
