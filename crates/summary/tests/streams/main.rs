//! From a server's bytes to the figures, on a supplied clock.

mod audit;
mod captures;
mod cuts;
mod endings;
mod hidden;
mod model_load;
mod pitfalls;
mod script;
