//! Potluck's config.toml and environment, validated into typed settings.
