//! How a server is reached: its address, a proxy, TLS, and connections over them.

mod address;
mod azure;
mod client;
mod connection;
mod http2;
mod proxy;
mod retry_after;
mod round_robin;
mod route;

pub use address::{Address, AddressError};
pub use client::Client;
pub(crate) use connection::Connection;
pub use proxy::Proxy;
pub(crate) use retry_after::retry_after;
pub(crate) use round_robin::{AVOID_FOR, RoundRobin};
pub use route::{Route, RouteError, check_header};
