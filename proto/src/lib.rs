//! Potluck's ids, messages, requirement expressions, codec and limits.
