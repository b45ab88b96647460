//! Potluck's reservations, machine monitor and task launcher.
