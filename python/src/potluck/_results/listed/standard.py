"""The standard library's value types and exceptions, and the functions that Potluck's own forms call."""

import array
import datetime
import enum
import re
from typing import Any

from .. import definitions, exceptions, libraries, values
from ..errors import DamagedResult, UntrustedResult, never_allowed
from ..rules import Rule, called, held, instance, maker_of, name_of, named, named_tuple
from .tables import Listing, Row, exceptions_in, resolve

_NONE = type(None)
_DICT_VIEWS = "_make_dict_items _make_dict_keys _make_dict_values"


def _type_of_constant(target: Any) -> Rule:
    """`type(None)` is pickled as that very call."""
    return called(_NONE, type(...), type(NotImplemented))(target)


def _pattern(target: Any) -> Rule:
    return Rule(target, call=lambda pattern, flags: re.compile(pattern, flags & ~re.DEBUG))


def _fields(target: Any) -> Rule:
    return called(tuple, dict)(target)


def _factory_dict(target: Any) -> Rule:
    def call(*factory: Any) -> Any:
        if len(factory) > 1:
            raise never_allowed("passes a defaultdict more than its factory")
        return target(*factory)

    return Rule(target, held=True, call=call, fresh=True)


def _bare_object(target: Any) -> Rule:
    return Rule(target, held=True, new=object)


_VALUES: list[Row] = [
    (held, "builtins", "bool bytearray bytes dict float frozenset int set str tuple Ellipsis NotImplemented"),
    (called(fresh=True, held=True), "builtins", "list"),
    (_bare_object, "builtins", "object"),
    (_type_of_constant, "builtins", "type"),
    (called(float, held=True), "builtins", "complex"),
    (called(int), "builtins", "range"),
    (called(object), "builtins", "slice"),
    (called(str, list, fresh=True, held=True), "array", "array"),
    (maker_of(array.array), "array", "_array_reconstructor"),
    (instance, "argparse", "Namespace"),
    (called(fresh=True, held=True), "collections", "OrderedDict"),
    (called(dict, held=True), "collections", "Counter"),
    (called(tuple, int, fresh=True, held=True), "collections", "deque"),
    (_factory_dict, "collections", "defaultdict"),
    (instance, "collections", "ChainMap UserDict UserList"),
    (called(bytes, int, datetime.tzinfo, held=True), "datetime", "date datetime time timedelta"),
    (called(datetime.timedelta, str), "datetime", "timezone"),
    (called(str, held=True), "decimal", "Decimal"),
    (named_tuple, "decimal", "DecimalTuple"),
    (called(int, str, held=True), "fractions", "Fraction"),
    (named, "http", "HTTPMethod HTTPStatus"),
    (called(int, str), "ipaddress", "IPv4Address IPv4Interface IPv4Network IPv6Address IPv6Interface IPv6Network"),
    (_fields, "os", "stat_result statvfs_result terminal_size times_result"),
    (_fields, "posix", "times_result uname_result"),
    (called(str), "pathlib", "Path PosixPath PurePath PurePosixPath PureWindowsPath WindowsPath"),
    (called(fresh=True), "random", "Random"),
    (_pattern, "re", "_compile"),
    (named, "re", "RegexFlag"),
    (_fields, "resource", "struct_rusage"),
    (named, "signal", "Signals"),
    (instance, "statistics", "NormalDist"),
    (instance, "subprocess", "CompletedProcess"),
    (_fields, "time", "struct_time"),
    (called(fresh=True), "types", "SimpleNamespace"),
    (named_tuple, "urllib.parse", "DefragResult ParseResult ParseResultBytes SplitResult SplitResultBytes"),
    (instance, "uuid", "UUID"),
    (named, "uuid", "SafeUUID"),
    (called(str), "zoneinfo", "ZoneInfo"),
]

_EXCEPTIONS = {
    "_csv": "Error",
    "_lzma": "LZMAError",
    "_pickle": "PickleError PicklingError UnpicklingError",
    "_queue": "Empty",
    "argparse": "ArgumentError ArgumentTypeError",
    "asyncio": "CancelledError IncompleteReadError InvalidStateError LimitOverrunError QueueEmpty QueueFull "
    "TimeoutError",
    "binascii": "Error Incomplete",
    "calendar": "IllegalMonthError IllegalWeekdayError",
    "concurrent.futures": "BrokenExecutor CancelledError InvalidStateError TimeoutError",
    "concurrent.futures.process": "BrokenProcessPool",
    "concurrent.futures.thread": "BrokenThreadPool",
    "configparser": "DuplicateOptionError DuplicateSectionError Error InterpolationDepthError InterpolationError "
    "InterpolationMissingOptionError InterpolationSyntaxError MissingSectionHeaderError NoOptionError NoSectionError "
    "ParsingError",
    "copy": "Error",
    "ctypes": "ArgumentError",
    "dataclasses": "FrozenInstanceError",
    "decimal": "Clamped ConversionSyntax DecimalException DivisionByZero DivisionImpossible DivisionUndefined "
    "FloatOperation Inexact InvalidContext InvalidOperation Overflow Rounded Subnormal Underflow",
    "email.errors": "HeaderParseError MessageError MessageParseError",
    "getopt": "GetoptError",
    "graphlib": "CycleError",
    "gzip": "BadGzipFile",
    "http.client": "BadStatusLine HTTPException IncompleteRead InvalidURL RemoteDisconnected",
    "importlib.metadata": "PackageNotFoundError",
    "io": "UnsupportedOperation",
    "ipaddress": "AddressValueError NetmaskValueError",
    "json": "JSONDecodeError",
    "locale": "Error",
    "multiprocessing": "AuthenticationError BufferTooShort ProcessError TimeoutError",
    "plistlib": "InvalidFileException",
    "queue": "Full ShutDown",
    "re": "error",
    "shutil": "Error ReadError SameFileError SpecialFileError",
    "socket": "gaierror herror",
    "sqlite3": "DataError DatabaseError Error IntegrityError InterfaceError InternalError NotSupportedError "
    "OperationalError ProgrammingError Warning",
    "ssl": "SSLCertVerificationError SSLEOFError SSLError SSLZeroReturnError",
    "statistics": "StatisticsError",
    "struct": "error",
    "subprocess": "CalledProcessError SubprocessError TimeoutExpired",
    "tarfile": "CompressionError ExtractError FilterError HeaderError ReadError StreamError TarError",
    "threading": "BrokenBarrierError",
    "tokenize": "TokenError",
    "tomllib": "TOMLDecodeError",
    "unittest": "SkipTest",
    "urllib.error": "ContentTooShortError HTTPError URLError",
    "wave": "Error",
    "xml.etree.ElementTree": "ParseError",
    "xml.parsers.expat": "ExpatError",
    "zipfile": "BadZipFile LargeZipFile",
    "zlib": "error",
    "zoneinfo": "ZoneInfoNotFoundError",
}


def rules(package: str) -> Listing:
    rows = [*_VALUES, *((named, module, names) for module, names in _EXCEPTIONS.items())]
    yield from resolve(row for row in rows if row[1].partition(".")[0] == package)
    if package == "builtins":
        yield from exceptions_in("builtins", held)


def potluck_rules() -> Listing:
    for rule in (
        named(definitions.find),
        named(exceptions.set_fields),
        named(DamagedResult),
        named(UntrustedResult),
        maker_of(BaseException)(exceptions.rebuild),
        maker_of(enum.Enum, fresh=False)(values.enum_member),
        called(dict)(libraries.array_check),
        called(_NONE, int, float, complex, str, bytes, tuple)(values.Constant),
    ):
        module, _, name = name_of(rule.target).rpartition(".")
        yield module, name, rule
    yield from resolve([(called(list, dict, bool), "cloudpickle.cloudpickle", _DICT_VIEWS)])
