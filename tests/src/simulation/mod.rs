//! Seeded simulations that drive the real decision-making code through faults.

pub mod storage;
