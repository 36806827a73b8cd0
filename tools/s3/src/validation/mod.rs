//! The checks that a request passes before it is carried out: how it is signed, what it asks for, and its body.

pub mod operations;
pub mod payload;
pub mod signing;
