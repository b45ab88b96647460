//! Reads an expression, and checks each comparison's type as it goes.
//!
//! ```text
//! any  = all ("||" all)*
//! all  = term ("&&" term)*
//! term = "!" term | "(" any ")" | word (operator word (operator word)?)?
//! ```

use std::ops::Range;

use winnow::Parser;
use winnow::ascii::{alpha1, multispace0, space1};
use winnow::combinator::{alt, delimited, opt, preceded};
use winnow::error::EmptyError;
use winnow::stream::{LocatingSlice, Location};
use winnow::token::{take_till, take_while};

use super::attribute::{Attribute, Kind, Subject, label_number};
use super::error::Fault;
use super::expression::{Expression, Form, Value};
use super::interval::Interval;
use crate::limits::{REQUIREMENT_BYTES, REQUIREMENT_DEPTH};

type Text<'a> = LocatingSlice<&'a str>;

#[derive(Clone, Copy, PartialEq)]
enum Operator {
    Equal,
    Unequal,
    Below,
    AtMost,
    Above,
    AtLeast,
}

struct Word<'a> {
    text: &'a str,
    span: Range<usize>,
}

pub(super) fn parse(text: &str) -> Result<Expression, Fault> {
    if text.len() > REQUIREMENT_BYTES {
        let cause =
            format!("the requirement is {} bytes long, over the limit of {REQUIREMENT_BYTES}", text.len());
        return Err(Fault::at(0..0, cause));
    }
    let input = &mut Text::new(text);
    let expression = any(input, 0)?;
    match take(input, winnow::token::any) {
        None => Ok(expression),
        Some((')', span)) => Err(Fault::at(span, "this bracket was never opened")),
        Some((_, span)) => Err(Fault::at(span, "expected && (and) or || (or) here")),
    }
}

/// Takes one token and the space before it, or nothing.
fn take<'a, T>(
    input: &mut Text<'a>,
    token: impl Parser<Text<'a>, T, EmptyError>,
) -> Option<(T, Range<usize>)> {
    opt(preceded(multispace0, token.with_span())).parse_next(input).ok().flatten()
}

/// The next character, or the end.
fn next_spot(input: &mut Text<'_>) -> Range<usize> {
    let end = input.current_token_start();
    take(input, winnow::token::any).map_or(end..end, |(_, span)| span)
}

fn any(input: &mut Text<'_>, depth: usize) -> Result<Expression, Fault> {
    let mut parts = vec![all(input, depth)?];
    while take(input, "||").is_some() {
        parts.push(all(input, depth)?);
    }
    Ok(join(parts, Form::Any))
}

fn all(input: &mut Text<'_>, depth: usize) -> Result<Expression, Fault> {
    let mut parts = vec![term(input, depth)?];
    while take(input, "&&").is_some() {
        parts.push(term(input, depth)?);
    }
    if parts.len() == 1 && matches!(parts[0].form, Form::All(_)) {
        // It was checked inside its brackets.
        return Ok(parts.remove(0));
    }
    let expression = join(parts, Form::All);
    match expression.contradiction() {
        None => Ok(expression),
        Some((part, subject)) => Err(Fault::at(
            part.span.clone(),
            format!(
                "empty range: no value of `{}` can meet this; check the bounds, or join with ||",
                subject.name()
            ),
        )),
    }
}

fn join(mut parts: Vec<Expression>, form: fn(Vec<Expression>) -> Form) -> Expression {
    match parts.len() {
        1 => parts.remove(0),
        count => Expression { span: parts[0].span.start..parts[count - 1].span.end, form: form(parts) },
    }
}

fn term(input: &mut Text<'_>, depth: usize) -> Result<Expression, Fault> {
    if depth > REQUIREMENT_DEPTH {
        let cause = format!("brackets and ! are nested more than {REQUIREMENT_DEPTH} deep");
        return Err(Fault::at(next_spot(input), cause));
    }
    if let Some((_, not)) = take(input, '!') {
        let inner = term(input, depth + 1)?;
        return Ok(Expression { span: not.start..inner.span.end, form: Form::Not(inner.into()) });
    }
    let Some((_, open)) = take(input, '(') else { return comparison(input) };
    let inner = any(input, depth + 1)?;
    match take(input, ')') {
        Some((_, close)) => Ok(Expression { span: open.start..close.end, form: inner.form }),
        None if input.is_empty() => Err(Fault::at(open, "this bracket is never closed")),
        None => Err(Fault::at(next_spot(input), "expected && (and), || (or) or a closing bracket here")),
    }
}

fn comparison(input: &mut Text<'_>) -> Result<Expression, Fault> {
    let first = word(input, "expected an attribute or a label here, as in `cpus >= 8 && gpu`")?;
    let Some((operator, _)) = take_operator(input) else {
        return Ok(Expression { form: existence(&first)?, span: first.span });
    };
    let second = word(input, "expected a value here")?;
    let Some((other, other_span)) = take_operator(input) else {
        let span = first.span.start..second.span.end;
        let value_first =
            first.is_numeric() && (Attribute::named(second.text).is_some() || operator.orders());
        let form = if value_first {
            compare(&second, operator.mirrored(), &first, &span)?
        } else {
            compare(&first, operator, &second, &span)?
        };
        return Ok(Expression { span, form });
    };
    let third = word(input, "expected a value here")?;
    let span = first.span.start..third.span.end;
    match (compare(&second, operator.mirrored(), &first, &span)?, compare(&second, other, &third, &span)?) {
        (Form::Within(subject, one), Form::Within(_, two)) if operator.rises() == other.rises() => {
            Ok(Expression { span, form: Form::Within(subject, one.intersect(two)) })
        }
        _ => Err(Fault::at(other_span, "a range runs one way, as in `2 <= cpus <= 8`")),
    }
}

fn take_operator(input: &mut Text<'_>) -> Option<(Operator, Range<usize>)> {
    let equality = alt((alt(("==", "=")).value(Operator::Equal), "!=".value(Operator::Unequal)));
    let order = alt((
        "<=".value(Operator::AtMost),
        ">=".value(Operator::AtLeast),
        "<".value(Operator::Below),
        ">".value(Operator::Above),
    ));
    take(input, alt((equality, order)))
}

fn word<'a>(input: &mut Text<'a>, missing: &str) -> Result<Word<'a>, Fault> {
    let quoted = |quote: char| delimited(quote, take_till(0.., quote), quote);
    let unit = alpha1.verify(|unit: &str| {
        let one = format!("1{unit}");
        [Kind::Size, Kind::Megahertz, Kind::Seconds].iter().any(|kind| kind.read(&one).is_some())
    });
    let spaced_quantity = (take_while(1.., ('0'..='9', '.')), space1, unit).take();
    let bare = take_till(1.., |c: char| c.is_whitespace() || c.is_control() || "&|!()<>=\"',".contains(c));
    if let Some((text, span)) = take(input, alt((quoted('"'), quoted('\''), spaced_quantity, bare))) {
        return Ok(Word { text, span });
    }
    Err(match take(input, alt(('"', '\''))) {
        Some((_, span)) => Fault::at(span, "this quote is never closed"),
        None => Fault::at(next_spot(input), missing),
    })
}

fn subject(word: &Word<'_>) -> Result<Subject, Fault> {
    if word.text.is_empty() || Kind::Decimal.read(word.text).is_some() {
        return Err(Fault::at(word.span.clone(), "expected an attribute or a label here, such as `cpus`"));
    }
    Ok(Subject::named(word.text))
}

fn existence(name: &Word<'_>) -> Result<Form, Fault> {
    match subject(name)? {
        Subject::Attribute(attribute) if attribute.kind() == Kind::Text => Err(Fault::at(
            name.span.clone(),
            format!("compare it with a value: `{} = ...`", attribute.name()),
        )),
        subject => Ok(Form::Has(subject)),
    }
}

fn compare(name: &Word<'_>, operator: Operator, word: &Word<'_>, span: &Range<usize>) -> Result<Form, Fault> {
    let subject = subject(name)?;
    let wrong_type = |cause: String| Fault::at(word.span.clone(), cause);
    let value = match &subject {
        Subject::Label(_) => {
            label_number(word.text).map_or_else(|| Value::Text(word.text.to_lowercase()), Value::Number)
        }
        Subject::Attribute(attribute) => match attribute.kind() {
            Kind::Text => Value::Text(attribute.spell(word.text)),
            kind => Value::Number(kind.read(word.text).ok_or_else(|| {
                wrong_type(format!(
                    "`{}` is {}, and {:?} is not",
                    attribute.name(),
                    kind.example(),
                    word.text
                ))
            })?),
        },
    };
    let interval = match (operator, value) {
        (Operator::Equal, value) => return Ok(Form::Equals(subject, value)),
        (Operator::Unequal, value) => {
            return Ok(Form::Not(
                Expression { span: span.clone(), form: Form::Equals(subject, value) }.into(),
            ));
        }
        (_, Value::Text(_)) => {
            let text = subject.label().map_or(subject.name(), |_| word.text);
            return Err(wrong_type(format!("`{text}` is text, which has no order; compare it with = or !=")));
        }
        (Operator::Below, Value::Number(number)) => Interval { high: number.next_down(), ..Interval::ALL },
        (Operator::AtMost, Value::Number(high)) => Interval { high, ..Interval::ALL },
        (Operator::Above, Value::Number(number)) => Interval { low: number.next_up(), ..Interval::ALL },
        (Operator::AtLeast, Value::Number(low)) => Interval { low, ..Interval::ALL },
    };
    Ok(Form::Within(subject, interval))
}

impl Word<'_> {
    fn is_numeric(&self) -> bool {
        self.text.trim_start_matches(['-', '.']).starts_with(|c: char| c.is_ascii_digit())
    }
}

impl Operator {
    fn orders(self) -> bool {
        !matches!(self, Self::Equal | Self::Unequal)
    }

    fn rises(self) -> bool {
        matches!(self, Self::Below | Self::AtMost)
    }

    /// The same comparison with its sides swapped.
    fn mirrored(self) -> Self {
        match self {
            Self::Below => Self::Above,
            Self::AtMost => Self::AtLeast,
            Self::Above => Self::Below,
            Self::AtLeast => Self::AtMost,
            same => same,
        }
    }
}
