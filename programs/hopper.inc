; Macros for kernels in which one warp fetches tiles by TMA and warpgroups multiply them.
(include "tiles.inc")

(const WARPGROUP 128)
(const PANEL 64)                        ; The 16-bit cells of a swizzled row, and so the width of every box.

; A ring of stages has two arrays of mbarriers. `full` says that a stage has landed, and `empty` that it has been read.
(macro (SetupRing full empty stages readers)
  (repeat (s stages) (Setup (at full s) 1) (Setup (at empty s) readers)))

; The step of a loop that a stage is for tells which stage it is, and the parity flips each time that it comes round.
(macro (StageOf stage parity step stages)
  (Divide parity stage step stages)
  (AND parity parity 1))

; Waits until a stage may be overwritten, and says how many bytes will come.
(macro (Reserve full empty stage parity bytes)
  (Await (at empty stage) (^ parity 1))
  (Arrive (at full stage) (expect bytes)))

; Rounds a warp's 16 rows of `sums`, and sends them off through its part of `outbox`, up to 128 columns at a time.
; `Box` is a macro that gives the box for a column, and `width` is the width of that.
(macro (SendRows T sums columns width outbox warp Box)
  (reg (packed T) (pairs 4))
  (repeat (first 0 columns 128)
    (const count (min 128 (- columns first)))
    (If (== laneid 0) (WaitGroups.BULK.READ 0))
    (WarpBarrier)
    (repeat (col 0 count 16)
      (repeat (p 4)
        (const j (+ (/ (+ first col) 8) (/ p 2)))
        (Pack (pairs p) (cell sums j (% p 2) 1) (cell sums j (% p 2) 0)))
      (StoreMatrix (swizzled (at outbox warp (/ col width) (down-row) (+ (% col width) (down-col)))) pairs))
    (Fence.PROXY.SHARED)
    (WarpBarrier)
    (If (== laneid 0)
      (repeat (col 0 count width) (CopyBulk (Box (+ first col)) (at outbox warp (/ col width) 0 0)))
      (CommitGroup.BULK))))
