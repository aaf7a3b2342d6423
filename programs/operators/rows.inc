; Holds a row in the registers of some lanes of a warp, of a block, or of a cluster of blocks.
;
; The file that includes this one gives the type T and the schedule. LANES threads in each of CLUSTER blocks share a row,
; and each keeps ITEMS runs of WIDTH cells. With STREAM the row may be longer, and the rest is read again in each pass.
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

(macro (RowContract)
  (when (> CLUSTER 1) (target sm_90) (cluster CLUSTER) (else (target sm_80)))
  (scalar i32 rows cols pitch)
  (requires (<= 1 rows (/ (** 2 30) CLUSTER)) (<= 1 cols (if STREAM (** 2 30) (* ITEMS STEP))) (<= 0 pitch I32_MAX)
            (== (% cols WIDTH) 0) (== (% pitch WIDTH) 0))
  (grid (* (cdiv rows ROWS) CLUSTER)) (block THREADS))

; Where the threads of a row meet for one reduction: a cell for each warp, and one for the block.
(macro (Meeting name) (when (> LANES WARP) (shared name (f32 (+ (/ LANES WARP) 1)))))

; The thread's row, and the first column that it has. Threads past the last row leave.
(macro (Place row first)
  (when (> CLUSTER 1)
    (MOV row clusterid.x)
    (MOV first (* (+ (* ctarank LANES) tid.x) WIDTH))
    (else
      (IMAD row ctaid.x ROWS (>> tid.x (log2 LANES)))
      (MOV first (* (& tid.x (- LANES 1)) WIDTH))
      (when (> ROWS 1) (If (>= row rows) (Exit))))))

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
(macro (has first i) (< first (- cols (* i STEP))))

; Asks for all of a thread's runs before it uses any. Those past the end of the row are `padding`.
(macro (LoadKept kept from first padding)
  (reg WORD (words ITEMS WORDS))
  (repeat (i ITEMS)
    (repeat (w WORDS) (MOV (words i w) padding))
    (If (has first i) (Load (words i) from (* i STEP (bytes T)))))
  (repeat (i ITEMS) (ToFloats (kept i) (words i))))

; Runs `body` for each run that is not kept, with its cells in `values` and its distance from the first in `col`.
(macro (EachOther values col from first body...)
  (when STREAM
    (For (col (* ITEMS STEP) (- cols first) STEP)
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
