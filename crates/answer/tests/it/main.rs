mod ask;
mod batches;
mod changes;
mod compact;
mod lookups;
mod messages;
mod model;
mod random;
