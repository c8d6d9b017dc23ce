"""The kinds of JAX primitive that the rewrites know."""

DIVISIONS = {"div", "sqrt", "rsqrt", "rem"}
TRANSCENDENTAL = {"exp", "exp2", "log", "log1p", "expm1", "tanh", "logistic", "sin", "cos", "tan", "pow", "erf", "atan"}
# A last bit of an operand can change their result by a whole unit.
DISCONTINUOUS = {"eq", "ne", "lt", "le", "gt", "ge", "floor", "ceil", "round", "sign", "rem"}
ELEMENTWISE = DIVISIONS | TRANSCENDENTAL | DISCONTINUOUS
ELEMENTWISE |= {"add", "add_any", "sub", "mul", "neg", "abs", "max", "min", "square", "integer_pow", "select_n"}
ELEMENTWISE |= {"and", "or", "not", "is_finite", "convert_element_type", "copy", "stop_gradient"}
# These only move values about.
REARRANGING = {"broadcast_in_dim", "reshape", "squeeze", "transpose", "slice", "pad", "rev"}
REARRANGING |= {"concatenate", "split", "stack", "unstack"}
# A sum of this many terms or fewer is written out, so that it fuses with its neighbours.
SHORT_SUM = 4
