//! Turns a command template and its arguments into Potluck tasks.
