; Constants and macros that the library's kernels share.

(const WARP 32)
(const I32_MAX 0x7fff_ffff)
(const GRID_Y_MAX 65_535)
(const LOG2_E 1.4426950408889634)

; p = the address of buffer[row, col] in rows of `length` elements. The index has 64 bits, so it cannot wrap.
(macro (Locate p buffer row length col)
  (reg i64 index)
  (IMAD.WIDE index row length (i64 col))
  (MOV p (at buffer index)))

; Combines `value` over the warp with the instruction `op`. Every lane gets the result.
(macro (WarpReduce op value)
  (reg f32 other)
  (repeat (step 5)
    (Shuffle.BFLY other value (>> 16 step))
    (op value value other)))

; The same over a one-dimensional block of `warps` whole warps, through a shared array with a cell for each.
; Using that array again takes another barrier first.
(macro (BlockReduce op identity value partials warps)
  (reg i32 lane)
  (AND lane tid.x (- WARP 1))
  (WarpReduce op value)
  (If (== lane 0) (Store (at partials (>> tid.x 5)) value))
  (Barrier)
  (MOV value identity)
  (If (< lane warps) (Load value (at partials lane)))
  (WarpReduce op value))

; Two f32 from an f16x2.
(macro (Unpack high low pair)
  (reg f16 half)
  (Low half pair)
  (CVT low half)
  (High half pair)
  (CVT high half))

; Copies `width` halves, a multiple of 8, with all the threads of a one-dimensional block.
(macro (CopyHalves to from width threads)
  (reg f16x2 (chunk 4))
  (For (col (* tid.x 8) width (* threads 8))
    (Load.NC chunk (at from col))
    (Store (at to col) chunk)))

; An f16x2 with one half of `pair` in both of its own. `Half` is `Low` or `High`.
(macro (Twice Half both pair)
  (reg f16 one)
  (Half one pair)
  (Join both one one))
