; Macros for kernels that work on tiles of any 16-bit type.
(include "common.inc")

; Division of numbers that are not negative.
(macro (Divide quotient remainder number divisor)
  (IDIV.U32 quotient number divisor)
  (IREM.U32 remainder number divisor))
(macro (DivideUp quotient number divisor) (IDIV.U32 quotient (+ number (- divisor 1)) divisor))

; A lane's cell in a row of accumulators of the shape 16 8 k: in row 8 h + lane / 4 and column 8 j + 2 (lane % 4) + e.
(macro (cell sums j h e) ((slice sums (* j 4) 4) (+ (* h 2) e)))

; The row and the column that a lane names when a warp loads 16 x 16 halves, as quarters that go down or go across first.
(macro (down-row) (& laneid 15))
(macro (down-col) (* (>> laneid 4) 8))
(macro (across-row) (+ (& laneid 7) (* (>> laneid 4) 8)))
(macro (across-col) (& laneid 8))

; Two f32 from a pair of the type T.
(macro (Widen T high low pair)
  (reg T half)
  (Low half pair)
  (CVT low half)
  (High half pair)
  (CVT high half))
