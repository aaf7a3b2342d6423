; Holds a row in the registers of some lanes of a warp, of a block, or of a cluster of blocks.
;
; The file that includes this one gives the type T and the schedule. LANES threads in each of CLUSTER blocks share a row,
; and each keeps ITEMS runs of WIDTH cells. With STREAM the row may be longer, and the rest is read again in each pass.
; RAGGED rows have any length. Their runs start at the first aligned cell, and the cells at both edges are taken singly.
(include "tiles.inc")

(const THREADS (if (<= LANES WARP) 256 LANES))
(const ROWS (/ THREADS LANES))                          ; Of a block.
(const STEP (* CLUSTER LANES WIDTH))                    ; From one of a thread's runs to its next.
(const ALIGN (* WIDTH (bytes T)))
(const PAIRED (and (== (bytes T) 2) (> WIDTH 1)))
(const WORD (if PAIRED (packed T) T))
(const WORDS (if PAIRED (/ WIDTH 2) WIDTH))

(static-assert (in LANES 1 2 4 8 16 32 64 128 256 512 1024))
(static-assert (or (== CLUSTER 1) (> LANES WARP)) "a cluster's blocks each have a part of one row")
(static-assert (or (not RAGGED) (> LANES WARP)) "a ragged row needs a block of its own")

(macro (RowContract)
  (when (> CLUSTER 1) (target sm_90) (cluster 1 CLUSTER) (else (target sm_80)))
  (scalar i32 rows cols pitch)
  (requires (<= 1 rows (** 2 30)) (<= 1 cols (if STREAM (** 2 30) (* ITEMS STEP))) (<= 0 pitch I32_MAX))
  (when RAGGED (requires (<= WIDTH cols) (== pitch cols)) (else (requires (== (% cols WIDTH) 0) (== (% pitch WIDTH) 0))))
  (grid (cdiv rows ROWS) CLUSTER) (block THREADS))

; Where the threads of a row meet for one reduction: a cell for each warp, and one for the block.
(macro (Meeting name) (when (> LANES WARP) (shared name (f32 (+ (/ LANES WARP) 1)))))

; The thread's row, the column of its first run, and the cells that are `left` from there to the end of the last run.
; It also has the column `(edges e)` if that is below `(limits e)`. Threads past the last row leave.
(macro (Place row first left edges limits)
  (reg i32 seat head end)
  (IMAD row ctaid.x ROWS (>> tid.x (log2 LANES)))
  (IMAD seat ctaid.y LANES (& tid.x (- LANES 1)))
  (when (> ROWS 1) (If (>= row rows) (Exit)))
  (when RAGGED
    (MOV head (& (- 0 (* (& row (- WIDTH 1)) (& cols (- WIDTH 1)))) (- WIDTH 1)))
    (MOV end (+ head (& (- cols head) (- WIDTH))))
    (MOV (edges 0) seat) (MOV (limits 0) head)
    (MOV (edges 1) (+ end seat)) (MOV (limits 1) cols)
    (else (MOV head 0) (MOV end cols)))
  (IMAD first seat WIDTH head)
  (MOV left (- end first)))

(macro (ToFloats values words)
  (repeat (w WORDS)
    (when PAIRED
      (Widen T (values (+ (* 2 w) 1)) (values (* 2 w)) (words w))
      (else (when (== (bytes T) 4) (MOV (values w) (words w)) (else (CVT (values w) (words w))))))))

(macro (LoadRun values address)
  (reg WORD (words WORDS))
  (Load words address)
  (ToFloats values words))

(macro (StoreRun address values)
  (reg WORD (words WORDS))
  (repeat (w WORDS)
    (when PAIRED
      (Pack (words w) (values (+ (* 2 w) 1)) (values (* 2 w)))
      (else (when (== (bytes T) 4) (MOV (words w) (values w)) (else (CVT (words w) (values w)))))))
  (Store address words))

; Whether a thread's i-th run is in the row.
(macro (has left i) (< (* i STEP) left))

; Asks for all of a thread's runs before it uses any. Those past the end of the row are `padding`.
(macro (LoadKept kept from left padding)
  (reg WORD (words ITEMS WORDS))
  (repeat (i ITEMS)
    (repeat (w WORDS) (MOV (words i w) padding))
    (If (has left i) (Load (words i) from (* i STEP (bytes T)))))
  (repeat (i ITEMS) (ToFloats (kept i) (words i))))

(macro (LoadOne value address)
  (reg T one)
  (Load one address)
  (MOV value (f32 one)))

; Runs `body` for each cell that the thread has at the edges of a ragged row, with its column in `col`. The two are
; kept in `ends`, and `body` finds or puts each in `value`.
(macro (EachEdge value col ends edges limits body...)
  (when RAGGED
    (repeat (e 2)
      (If (< (edges e) (limits e))
        (MOV col (edges e))
        (MOV value (ends e))
        body...
        (MOV (ends e) value)))))

; Runs `body` for each run that is not kept, with its cells in `values` and its distance from the first in `col`.
(macro (EachOther values col from left body...)
  (when STREAM
    (For (col (* ITEMS STEP) left STEP)
      (LoadRun values (at from col))
      body...)))

; Combines `value` over all the threads of a row, and gives each the result.
(macro (RowReduce op identity value meeting)
  (reg f32 other)
  (when (<= LANES WARP)
    (repeat (step (log2 LANES))
      (Shuffle.BFLY other value (<< 1 step))
      (op value value other))
    (else (BlockReduce op identity value meeting (/ LANES WARP))))
  (when (> CLUSTER 1)
    (If (== tid.x 0) (Store (at meeting (/ LANES WARP)) value))
    (ClusterBarrier)
    (Load value (peer (at meeting (/ LANES WARP)) 0))
    (repeat (rank 1 CLUSTER)
      (Load other (peer (at meeting (/ LANES WARP)) rank))
      (op value value other))))

; Goes round what follows the last reduction. A block must stay until the others have read its part.
(macro (Finish body...)
  (when (> CLUSTER 1) (ClusterBarrier.ARRIVE.RELAXED))
  body...
  (when (> CLUSTER 1) (ClusterBarrier.WAIT)))
