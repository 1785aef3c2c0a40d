mod ask;
mod changes;
mod compact;
mod lookups;
mod messages;
mod model;
mod random;
