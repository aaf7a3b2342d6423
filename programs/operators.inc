; The contracts that the schedules of one operator share. The file that includes this one gives the type T.
(include "common.inc")

; For x[m, k], w[n, k] and y[m, width]. A row of `y` is a whole number of 16 bytes, and any cells past n mean nothing.
(macro (LinearContract)
  (in bias (T width) (align 16) (present (== biased 1)))
  (scalar i32 m n k width biased x_pitch w_pitch)
  (requires (<= 1 m (** 2 22)) (<= 1 n (** 2 20)) (<= 1 k x_pitch (** 2 30)) (<= k w_pitch (** 2 30))
            (<= n width (+ n 7)) (== (% width 8) 0) (== (% k 8) 0) (== (% x_pitch 8) 0) (== (% w_pitch 8) 0)
            (<= 0 biased 1))
  (ensures (y i j) (T (+ (sum l k (* (f32 (x i l)) (f32 (w j l)))) (if (== biased 1) (f32 (bias j)) 0.0)))
    (where (< j n))))
