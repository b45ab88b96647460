//! The tree of an expression, and what it means.

use std::ops::Range;

use super::attribute::{Attribute, Kind, Subject, label, label_number};
use super::interval::Interval;
use crate::Listing;

#[derive(Debug)]
pub(super) struct Expression {
    /// Where it stands in the requirement's text.
    pub span: Range<usize>,
    pub form: Form,
}

#[derive(Debug)]
pub(super) enum Form {
    All(Vec<Expression>),
    Any(Vec<Expression>),
    Not(Box<Expression>),
    /// A label exists, or a number is above zero.
    Has(Subject),
    Equals(Subject, Value),
    Within(Subject, Interval),
}

#[derive(Debug, PartialEq)]
pub(super) enum Value {
    Number(f64),
    /// As `Attribute::spell` gives it, or for a label in lower case.
    Text(String),
}

impl Expression {
    pub fn matches(&self, listing: &Listing) -> bool {
        let number = |subject: &Subject| match subject {
            Subject::Attribute(attribute) => attribute.number(listing),
            Subject::Label(name) => label(listing, name).and_then(|value| label_number(&value)),
        };
        match &self.form {
            Form::All(parts) => parts.iter().all(|part| part.matches(listing)),
            Form::Any(parts) => parts.iter().any(|part| part.matches(listing)),
            Form::Not(inner) => !inner.matches(listing),
            Form::Has(Subject::Label(name)) => label(listing, name).is_some(),
            Form::Has(subject) => number(subject).is_some_and(|number| number > 0.0),
            Form::Within(subject, Interval { low, high }) => {
                number(subject).is_some_and(|number| (*low..=*high).contains(&number))
            }
            Form::Equals(subject, Value::Number(wanted)) => number(subject) == Some(*wanted),
            Form::Equals(Subject::Label(name), Value::Text(wanted)) => {
                label(listing, name).is_some_and(|value| value.to_lowercase() == *wanted)
            }
            Form::Equals(Subject::Attribute(attribute), Value::Text(wanted)) => {
                let site = listing.site.as_ref().filter(|_| *attribute == Attribute::Name);
                attribute.text(listing).as_ref() == Some(wanted)
                    || site.is_some_and(|site| site.to_lowercase() == *wanted)
            }
        }
    }

    /// Whether some values of the volatile attributes might give it this truth.
    pub fn could_be(&self, truth: bool, listing: &Listing) -> bool {
        match (&self.form, truth) {
            (Form::All(parts), true) | (Form::Any(parts), false) => {
                parts.iter().all(|part| part.could_be(truth, listing))
            }
            (Form::All(parts) | Form::Any(parts), _) => {
                parts.iter().any(|part| part.could_be(truth, listing))
            }
            (Form::Not(inner), _) => inner.could_be(!truth, listing),
            (Form::Has(subject) | Form::Equals(subject, _) | Form::Within(subject, _), _) => {
                matches!(subject, Subject::Attribute(attribute) if attribute.is_volatile())
                    || self.matches(listing) == truth
            }
        }
    }

    /// The parts that must all hold.
    pub fn conjuncts(&self) -> Vec<&Self> {
        match &self.form {
            Form::All(parts) => parts.iter().flat_map(Self::conjuncts).collect(),
            _ => vec![self],
        }
    }

    /// Each once, in the order written.
    pub fn subjects(&self) -> Vec<&Subject> {
        match &self.form {
            Form::All(parts) | Form::Any(parts) => {
                let mut subjects = Vec::new();
                for subject in parts.iter().flat_map(Self::subjects) {
                    if !subjects.contains(&subject) {
                        subjects.push(subject);
                    }
                }
                subjects
            }
            Form::Not(inner) => inner.subjects(),
            Form::Has(subject) | Form::Equals(subject, _) | Form::Within(subject, _) => vec![subject],
        }
    }

    /// Holds the subject's value wherever this expression is true. It may hold more.
    pub fn interval(&self, subject: &Subject) -> Interval {
        let interval = match &self.form {
            Form::All(parts) => parts.iter().map(|part| part.interval(subject)).reduce(Interval::intersect),
            Form::Any(parts) => parts.iter().map(|part| part.interval(subject)).reduce(Interval::hull),
            Form::Within(its, interval) if its == subject => Some(*interval),
            Form::Equals(its, Value::Number(number)) if its == subject => {
                Some(Interval { low: *number, high: *number })
            }
            _ => None,
        };
        let is_count = matches!(subject, Subject::Attribute(attribute) if attribute.kind() == Kind::Count);
        interval.map_or(Interval::ALL, |interval| if is_count { interval.whole_numbers() } else { interval })
    }

    pub fn required_text(&self, subject: &Subject) -> Option<&str> {
        match &self.form {
            Form::Equals(its, Value::Text(text)) if its == subject => Some(text),
            _ => None,
        }
    }

    /// The first conjunct that leaves a subject no value at all, with that subject.
    pub fn contradiction(&self) -> Option<(&Self, &Subject)> {
        let conjuncts = self.conjuncts();
        self.subjects().into_iter().find_map(|subject| {
            let (mut open, mut text) = (Interval::ALL, None);
            let culprit = conjuncts.iter().find(|part| {
                open = open.intersect(part.interval(subject));
                // A worker has two names: its own and its site's.
                let wanted =
                    part.required_text(subject).filter(|_| *subject != Subject::Attribute(Attribute::Name));
                open.is_empty() || wanted.is_some_and(|wanted| *text.get_or_insert(wanted) != wanted)
            });
            culprit.map(|part| (*part, subject))
        })
    }
}
