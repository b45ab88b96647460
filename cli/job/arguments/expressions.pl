# Runs the expressions of {= =} and --rpl, which are its arguments. Each field that it reads or writes ends in a NUL.
# A request: the expression's index, $_, the task's number, the number of tasks, how many arguments it has, and those.
# An answer: "=" and the value, "-" to skip the task, or "!" and an error.

package main;

my ($number, $total, $is_skipped);
our @arg;
our $job = bless {}, 'main';

sub seq { $number }
sub skip { $is_skipped = 1 }
sub total_jobs { length $total ? $total : die "a stream has no known number of tasks\n" }
sub slot { die "a task's slot is not known until it starts; write {%} or \$PARALLEL_JOBSLOT in the command\n" }
sub uq { die "Potluck keeps values text; to run one as shell code, hand it to eval in the command\n" }
sub pQ { $_[0] =~ s/([\\"\$\@])/\\$1/gr }
sub Q { $_[0] =~ m{\A[-+./\w]+\z}a ? $_[0] : "'" . ($_[0] =~ s/'/'"'"'/gr) . "'" }

# What an expression prints or reads must not touch the requests and the answers.
open my $requests, '<&', \*STDIN or die $!;
open my $answers, '>&', \*STDOUT or die $!;
open STDIN, '<', '/dev/null' or die $!;
open STDOUT, '>&', \*STDERR or die $!;
$answers->autoflush(1);

sub potluck_field {
    local $/ = "\0";
    defined(my $field = <$requests>) or exit;
    chomp $field;
    $field;
}

my @compiled = map { my $code = $_; eval "sub { $code\n}" or do { my $error = $@; sub { die $error } } } splice @ARGV;
while (1) {
    my $expression = $compiled[potluck_field()];
    local $_ = potluck_field();
    ($number, $total, $is_skipped) = (potluck_field(), potluck_field(), 0);
    @arg = (undef, map { potluck_field() } 1 .. potluck_field());
    my $answer = !eval { $expression->(); 1 } ? "!$@" : $is_skipped ? '-' : /\0/ ? '!its value holds a NUL' : "=$_";
    print {$answers} $answer =~ tr/\0//dr, "\0";
}
